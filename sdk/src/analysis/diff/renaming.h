#pragma once

#include <string>
#include <string_view>

#include "tensortap/diff.h"

namespace tensortap::detail {

/// Throws BadValueError for a rule that cannot be applied.
void check_rename_rules(const DiffOptions& options);

/// By the first rule that matches the whole name, or the part after a family such as `act/`.
std::string renamed(const DiffOptions& options, std::string_view name);

}  // namespace tensortap::detail
