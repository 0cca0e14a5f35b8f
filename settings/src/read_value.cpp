#include "read_value.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "tensortap/core/payload.h"
#include "tensortap/core/text.h"
#include "tensortap/settings/quantity.h"

namespace tensortap::detail {
namespace {

std::string word_of(const Value& value) {
  return value.is_string() ? plain_word(value.get_ref<const std::string&>()) : "";
}

/// A number times `unit`, or parsed text. NaN for anything else, which fails every range check.
double amount_of(const Value& value, double unit,
                 std::optional<double> (*parse)(std::string_view)) {
  if (value.is_number()) return value.get<double>() * unit;
  return parse(word_of(value)).value_or(std::numeric_limits<double>::quiet_NaN());
}

}  // namespace

bool read_flag(const Value& value, const Place& place) {
  if (value.is_boolean()) return value.get<bool>();
  const std::string word = value.is_number_integer() ? value.dump() : word_of(value);
  if (word == "true" || word == "yes" || word == "y" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "n" || word == "off" || word == "0") return false;
  place.reject(value, "true or false");
}

std::int64_t read_integer(const Value& value, const Place& place) {
  // Digits come first, because a double cannot hold every 64-bit number.
  const std::string word = value.is_number_integer() ? value.dump() : word_of(value);
  std::int64_t exact = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), exact);
  if (error == std::errc() && end == word.data() + word.size()) return exact;
  const double number = amount_of(value, 1, parse_number);
  if (std::abs(number) < 0x1p63 && number == std::floor(number))
    return static_cast<std::int64_t>(number);
  place.reject(value, "a whole number");
}

double read_number(const Value& value, const Place& place) {
  const double number = amount_of(value, 1, parse_number);
  if (!std::isfinite(number)) place.reject(value, "a finite number");
  return number;
}

std::uint64_t read_size(const Value& value, const Place& place, std::uint64_t least,
                        std::uint64_t most) {
  const double bytes = amount_of(value, 1, parse_bytes);
  if (std::isnan(bytes)) place.reject(value, "a size such as 256MiB or 1.5 GB");
  if (bytes < static_cast<double>(least) || bytes > static_cast<double>(most)) {
    place.reject(value, fmt::format("from {} to {} (a bare number is bytes)", format_size(least),
                                    format_size(most)));
  }
  // "0.05" or "5%" of the disk would otherwise pass as no bytes at all.
  if (bytes > 0 && bytes < 1) place.reject(value, "a size such as 10GiB");
  return static_cast<std::uint64_t>(std::llround(bytes));
}

std::chrono::nanoseconds read_duration(const Value& value, const Place& place) {
  constexpr double year = 365 * 86400e9;
  const double nanoseconds = amount_of(value, 1e9, parse_nanoseconds);
  if (std::isnan(nanoseconds)) place.reject(value, "a time such as 30s or 5ms");
  if (nanoseconds < 0 || nanoseconds > year) place.reject(value, "from 0s to 365d");
  return std::chrono::nanoseconds(std::llround(nanoseconds));
}

std::size_t read_choice(const Value& value, const Place& place,
                        std::span<const std::string_view> words) {
  const auto dashed = [](std::string_view text) {
    std::string word(text);
    std::ranges::replace(word, '_', '-');
    return word;
  };
  const auto found = std::ranges::find(words, dashed(word_of(value)), dashed);
  if (found != words.end()) return static_cast<std::size_t>(found - words.begin());
  place.reject(value, alternatives(std::vector<std::string>(words.begin(), words.end())));
}

std::string read_text(const Value& value, const Place& place) {
  if (!value.is_string()) place.reject(value, "text in quotes");
  return value.get<std::string>();
}

std::vector<std::string> read_texts(const Value& value, const Place& place) {
  if (!value.is_array()) return {read_text(value, place)};
  std::vector<std::string> texts;
  for (const Value& item : value) texts.push_back(read_text(item, place.item(texts.size())));
  return texts;
}

void check_text(std::string_view text, const Place& place) {
  if (text.empty()) place.fail("must not be empty text.");
  if (!is_utf8(text)) place.reject(Value(text), "UTF-8 text");
  if (text.size() > max_name_bytes)
    place.reject(Value(text), fmt::format("at most {} bytes long", max_name_bytes));
}

Value with_number_type(const Value& value) {
  const std::optional<double> number = parse_number(word_of(value));
  if (!number) return value;
  const bool whole = std::abs(*number) < 0x1p63 && *number == std::floor(*number);
  return whole ? Value(static_cast<std::int64_t>(*number)) : Value(*number);
}

}  // namespace tensortap::detail
