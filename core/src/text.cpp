#include "tensortap/core/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "code_point.h"

namespace tensortap::detail {
namespace {

/// Direction marks and overrides, and the line and paragraph separators.
bool rearranges_text(char32_t code) {
  return code == 0x061C || code == 0x200E || code == 0x200F || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

/// Lower case, and cut short, because comparing two texts costs the product of their lengths.
std::string folded(std::string_view text) {
  std::string result(text.substr(0, 256));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

/// Insertions, deletions, replacements and swaps of neighbours. `rows` is scratch space.
std::size_t edit_distance(std::string_view a, std::string_view b, std::vector<std::size_t>& rows) {
  const std::size_t width = b.size() + 1;
  rows.resize(3 * width);
  std::size_t* older = rows.data();
  std::size_t* previous = older + width;
  std::size_t* row = previous + width;
  for (std::size_t j = 0; j < width; ++j) row[j] = j;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    std::swap(older, previous);
    std::swap(previous, row);
    row[0] = i;
    for (std::size_t j = 1; j < width; ++j) {
      const std::size_t replaced = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row[b.size()];
}

/// At most `decimals` decimals, without trailing zeros.
std::string trimmed(double number, int decimals) {
  std::string text = fmt::format("{:.{}f}", number, decimals);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

}  // namespace

bool is_utf8(std::string_view text) noexcept {
  while (!text.empty()) {
    if (is_surrogate(take_code_point(text))) return false;
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const std::string_view before = text;
    const std::uint32_t code = take_code_point(text);
    if (code == '\n') {
      result += "\\n";
    } else if (code == '\r') {
      result += "\\r";
    } else if (code == '\t') {
      result += "\\t";
    } else if (code < 0x20 || code == 0x7F || is_surrogate(code)) {
      result += fmt::format("\\x{:02x}", code & 0xFFU);
    } else if ((code >= 0x80 && code < 0xA0) || rearranges_text(code)) {
      result += fmt::format("\\u{:04x}", code);
    } else {
      result += before.substr(0, before.size() - text.size());
    }
  }
  return result;
}

std::size_t display_width(std::string_view text) noexcept {
  std::size_t width = 0;
  while (!text.empty()) {
    width += static_cast<std::size_t>(
        utf8proc_charwidth(static_cast<utf8proc_int32_t>(take_code_point(text))));
  }
  return width;
}

std::vector<std::string> nearest(std::string_view text, std::span<const std::string> candidates,
                                 std::size_t most) {
  const std::string wanted = folded(text);
  std::vector<std::size_t> rows;
  std::vector<std::pair<std::size_t, std::size_t>> ranked;  // distance, then place
  for (std::size_t place = 0; place < candidates.size(); ++place) {
    const std::string candidate = folded(candidates[place]);
    const std::size_t distance = edit_distance(wanted, candidate, rows);
    if (2 * distance <= std::max(wanted.size(), candidate.size()) ||
        (wanted.size() > 1 && candidate.find(wanted) != std::string::npos)) {
      ranked.emplace_back(distance, place);
    }
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(most, ranked.size()));
  std::vector<std::string> result;
  result.reserve(ranked.size());
  for (const auto& [distance, place] : ranked) result.push_back(candidates[place]);
  return result;
}

std::string format_size(std::uint64_t bytes) {
  constexpr auto units = std::to_array({"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"});
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1023.95; ++unit) amount /= 1024;  // what would round to 1024 moves up
  return fmt::format("{} {}", trimmed(amount, 1), units.at(unit));
}

std::string format_duration(std::chrono::nanoseconds duration) {
  const auto ns = static_cast<double>(duration.count());
  // Each unit with its length and the duration from which it is used.
  constexpr auto units = std::to_array<std::tuple<const char*, double, double>>({
      {"d", 86400e9, 2 * 86400e9},
      {"h", 3600e9, 2 * 3600e9},
      {"min", 60e9, 120e9},
      {"s", 1e9, 1e9},
      {"ms", 1e6, 1e6},
      {"us", 1e3, 1e3},
      {"ns", 1, 1},
  });
  for (const auto& [unit, length, from] : units) {
    if (std::abs(ns) >= from) return trimmed(ns / length, 2) + unit;
  }
  return "0s";
}

std::string format_shape(std::span<const std::int64_t> shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(extent);
  }
  return text + "]";
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_rate(double rate) {
  return std::abs(rate) < 1 ? fmt::format("{:.2g}", rate) : fmt::format("{:.2f}", rate);
}

}  // namespace tensortap::detail
