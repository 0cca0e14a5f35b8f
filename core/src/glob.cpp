#include "tensortap/core/glob.h"

#include <algorithm>
#include <optional>

#include "code_point.h"

namespace tensortap::detail {
namespace {

/// Where the set that begins `rest` closes. A `]` in first place is a member.
std::size_t end_of_set(std::string_view rest) {
  return rest.find(']', rest.starts_with('!') ? 2 : 1);
}

/// `set` is what stands between the brackets.
bool set_matches(std::string_view set, char32_t code) {
  bool negated = set.starts_with('!');
  if (negated) set.remove_prefix(1);
  bool at_start = !negated;
  bool found = false;
  while (!set.empty()) {
    const char32_t low = take_code_point(set);
    const bool is_range = set.size() > 1 && set.front() == '-';
    if (is_range) set.remove_prefix(1);
    const char32_t high = is_range ? take_code_point(set) : low;
    if (low > high) continue;
    if (at_start && low == '!') {
      // Python deletes reversed ranges before it looks for the `!`, so `[z-a!x]` is `[!x]`.
      negated = true;
      found = is_range && (code == '-' || code == high);
    } else if (low <= code && code <= high) {
      found = true;
    }
    at_start = false;
  }
  return found != negated;
}

/// Removes the first element of `pattern`, which is no star, and tells whether it matches `code`.
bool take_match(std::string_view& pattern, char32_t code) {
  const char32_t first = take_code_point(pattern);
  if (first == '?') return true;
  const std::size_t end = first == '[' ? end_of_set(pattern) : std::string_view::npos;
  if (end == std::string_view::npos) return first == code;
  const std::string_view set = pattern.substr(0, end);
  pattern.remove_prefix(end + 1);
  return set_matches(set, code);
}

}  // namespace

bool glob_match(std::string_view pattern, std::string_view text) {
  // Every other element matches exactly one code point, so only the latest star need ever grow.
  std::optional<std::string_view> pattern_after_star;
  std::string_view text_after_star;
  while (!text.empty()) {
    if (pattern.starts_with('*')) {
      pattern.remove_prefix(1);
      if (pattern.empty()) return true;
      pattern_after_star = pattern;
      text_after_star = text;
    } else if (pattern.empty() || !take_match(pattern, take_code_point(text))) {
      if (!pattern_after_star) return false;
      take_code_point(text_after_star);
      pattern = *pattern_after_star;
      text = text_after_star;
    }
  }
  return pattern.find_first_not_of('*') == std::string_view::npos;
}

bool glob_match_any(std::span<const std::string> patterns, std::string_view text) {
  return std::ranges::any_of(
      patterns, [text](const std::string& pattern) { return glob_match(pattern, text); });
}

}  // namespace tensortap::detail
