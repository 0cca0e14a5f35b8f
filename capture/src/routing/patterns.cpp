#include "routing/patterns.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tensortap/core/call_record.h"
#include "tensortap/core/glob.h"

namespace tensortap::detail {
namespace {

/// What a pattern must begin with to take a name that begins with `text`. Mostly nothing.
std::string_view required_prefix(std::string_view text) noexcept {
  constexpr auto prefixes = std::to_array<std::string_view>(
      {"op/", "op_grad/", "input_grad/", "final_grad/", "update/", "staleness/"});
  for (const std::string_view prefix : prefixes) {
    if (text.starts_with(prefix)) return prefix;
  }
  return "";
}

/// `op/sort:0`, as against `op/<module>:<operator>`. A program asks for these with OperatorTrace.
bool is_libtorch_operator(std::string_view name) noexcept {
  return name.starts_with("op/") &&
         name.find_first_not_of(":0123456789", name.find(':')) == std::string_view::npos;
}

bool matches(const ListenerSpec& listener, std::string_view name) {
  const std::string_view prefix = is_libtorch_operator(name) ? "" : required_prefix(name);
  const auto takes = [&](const std::string& pattern) {
    return pattern.starts_with(prefix) && glob_match(pattern, name);
  };
  return std::ranges::any_of(listener.patterns, takes) && !glob_match_any(listener.exclude, name);
}

}  // namespace

bool measures_attention_of(const ListenerSpec& listener, std::string_view module) {
  return listener.type == ListenerType::attention && glob_match_any(listener.patterns, module) &&
         !glob_match_any(listener.exclude, module);
}

bool selects(const ListenerSpec& listener, std::string_view name) {
  if (listener.type == ListenerType::attention) return false;
  if (!name.starts_with(call_prefix)) return matches(listener, name);
  // What `replay` needs of a module's call goes to the windows that take the module's inputs.
  if (listener.type != ListenerType::window || glob_match_any(listener.exclude, name)) return false;
  const std::string_view module = name.substr(0, name.find(':')).substr(call_prefix.size());
  return matches(listener, fmt::format("input/{}", module)) ||
         matches(listener, fmt::format("input/{}:", module));
}

bool may_select(const ListenerSpec& listener, std::string_view prefix,
                bool by_any_pattern) noexcept {
  const bool of_attention = listener.type == ListenerType::attention;
  if (of_attention || prefix == "attention/") return of_attention && prefix == "attention/";
  const std::string_view required = by_any_pattern ? "" : required_prefix(prefix);
  return std::ranges::any_of(listener.patterns, [&](std::string_view pattern) {
    const std::string_view literal = pattern.substr(0, pattern.find_first_of("*?["));
    const bool open_ended = literal.size() < pattern.size();
    return literal.starts_with(required) &&
           (literal.starts_with(prefix) || (open_ended && prefix.starts_with(literal)));
  });
}

}  // namespace tensortap::detail
