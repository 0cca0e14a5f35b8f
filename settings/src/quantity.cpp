#include "tensortap/settings/quantity.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

namespace tensortap::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

/// Without the separators between digits. A comma counts only before exactly three digits, and
/// where `lone_comma` is false, only among several: "1,500 GB" could be either of two sizes.
std::string ungrouped(std::string_view text, bool lone_comma) {
  const bool commas = (lone_comma || std::ranges::count(text, ',') > 1) && !text.starts_with("0,");
  const auto digit_at = [text](std::size_t i) { return i < text.size() && is_digit(text[i]); };
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool between = i > 0 && digit_at(i - 1) && digit_at(i + 1);
    const bool thousands = digit_at(i + 2) && digit_at(i + 3) && !digit_at(i + 4);
    if (!between || (text[i] != '_' && !(text[i] == ',' && commas && thousands))) result += text[i];
  }
  return result;
}

std::optional<double> take_number(std::string_view& text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number)) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  skip_spaces(text);
  return number;
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t place = std::string_view("kmgtp").find(unit.front());
  if (place == std::string_view::npos) return std::nullopt;
  const auto power = static_cast<double>(place + 1);
  unit.remove_prefix(1);
  if (unit == "b") return std::pow(1000.0, power);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024.0, power);
  return std::nullopt;
}

std::optional<double> nanoseconds_in(std::string_view unit) {
  constexpr auto units = std::to_array<std::pair<std::string_view, double>>({
      {" ns nanosecond nanoseconds ", 1},
      {" us \u00b5s \u03bcs usec microsecond microseconds ", 1e3},
      {" ms msec millisecond milliseconds ", 1e6},
      {" s sec secs second seconds ", 1e9},
      {" m min mins minute minutes ", 60e9},
      {" h hr hrs hour hours ", 3600e9},
      {" d day days ", 86400e9},
  });
  const std::string spaced = " " + std::string(unit) + " ";
  for (const auto& [names, length] : units) {
    if (names.find(spaced) != std::string_view::npos) return length;
  }
  return std::nullopt;
}

}  // namespace

std::string plain_word(std::string_view text) {
  std::string word;
  while (!text.empty()) {
    const char c = text.front();
    std::size_t space = c == '\t' || c == '\n' || c == '\r' ? 1 : 0;
    if (text.starts_with("\u00a0")) space = 2;  // no-break spaces come with pasted text
    if (text.starts_with("\u202f")) space = 3;
    const char lower = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    word += space != 0 ? ' ' : lower;
    text.remove_prefix(std::max<std::size_t>(space, 1));
  }
  word.erase(word.find_last_not_of(' ') + 1);
  word.erase(0, word.find_first_not_of(' '));
  return word;
}

std::optional<double> parse_number(std::string_view text) {
  const std::string word = ungrouped(plain_word(text), true);
  std::string_view rest = word;
  const std::optional<double> number = take_number(rest);
  return rest.empty() ? number : std::nullopt;
}

std::optional<double> parse_bytes(std::string_view text) {
  if (const std::optional<double> bytes = parse_number(text)) return bytes;
  const std::string word = ungrouped(plain_word(text), false);
  std::string_view rest = word;
  const std::optional<double> number = take_number(rest);
  const std::optional<double> unit = bytes_in(rest);
  if (!number || !unit) return std::nullopt;
  return *number * *unit;
}

std::optional<double> parse_nanoseconds(std::string_view text) {
  const std::string word = ungrouped(plain_word(text), false);
  std::string_view rest = word;
  std::optional<double> total;
  while (!rest.empty()) {
    const std::optional<double> number = take_number(rest);
    if (!number) return std::nullopt;
    if (rest.empty() && !total) return *number * 1e9;
    const std::string_view name = rest.substr(0, rest.find_first_of(" 0123456789"));
    const std::optional<double> unit = nanoseconds_in(name);
    if (!unit || *number < 0) return std::nullopt;
    total = total.value_or(0) + *number * *unit;
    rest.remove_prefix(name.size());
    skip_spaces(rest);
  }
  return total;
}

}  // namespace tensortap::detail
