#include "analysis/diff/renaming.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "tensortap/core/tensor_role.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

/// What each `*` stands for, as little as it can.
std::optional<std::vector<std::string_view>> match_stars(std::string_view pattern,
                                                         std::string_view text) {
  std::size_t star = pattern.find('*');
  if (!text.starts_with(pattern.substr(0, star))) return std::nullopt;
  std::vector<std::string_view> matches;
  text.remove_prefix(std::min(star, pattern.size()));
  while (star != std::string_view::npos) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    const std::string_view literal = pattern.substr(0, star);
    const std::size_t at =
        star == std::string_view::npos ? text.rfind(literal) : text.find(literal);
    if (at == std::string_view::npos) return std::nullopt;
    matches.push_back(text.substr(0, at));
    text.remove_prefix(at + literal.size());
  }
  return text.empty() ? std::optional(matches) : std::nullopt;
}

}  // namespace

void check_rename_rules(const DiffOptions& options) {
  if (!options.rename.empty() && options.match == DiffOptions::Match::order) {
    throw BadValueError("rename has no effect when names are matched by order. Leave one out.");
  }
  for (const auto& [pattern, replacement] : options.rename) {
    const auto stars = std::ranges::count(replacement, '*');
    if (stars != 0 && stars != std::ranges::count(pattern, '*')) {
      throw BadValueError(fmt::format(
          "cannot rename '{}' to '{}': a replacement has no *, or as many as its pattern",
          printable(pattern), printable(replacement)));
    }
  }
}

std::string renamed(const DiffOptions& options, std::string_view name) {
  if (options.rename.empty()) return std::string(name);
  const auto path = static_cast<std::size_t>(role_of(name).owner.data() - name.data());
  for (const auto& [pattern, replacement] : options.rename) {
    for (const std::size_t start : {std::size_t{0}, path}) {
      const auto matches = match_stars(pattern, name.substr(start));
      if (!matches) continue;
      std::string result(name.substr(0, start));
      auto next = matches->begin();
      for (const char& c : replacement) result += c == '*' ? *next++ : std::string_view(&c, 1);
      return result;
    }
  }
  return std::string(name);
}

}  // namespace tensortap::detail
