#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tensortap::detail {

/// Exactly Python's `fnmatch.fnmatchcase` on UTF-8 text, without exponential backtracking.
bool glob_match(std::string_view pattern, std::string_view text);

bool glob_match_any(std::span<const std::string> patterns, std::string_view text);

}  // namespace tensortap::detail
