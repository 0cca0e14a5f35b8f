#pragma once

#include <optional>
#include <string>

#include "tensortap/diff.h"

// Each says how two records differ, or gives nothing if they agree.
namespace tensortap::detail {

/// Dense tensors of one shape, in any dtypes.
std::optional<std::string> compare_tensors(const Record& a, const Record& b,
                                           const DiffOptions& options);

std::optional<std::string> compare_numbers(double a, double b, const DiffOptions& options);

/// Finds no difference where comparing the tensors would find none.
std::optional<std::string> compare_stats(const Stats& a, const Stats& b,
                                         const DiffOptions& options);

}  // namespace tensortap::detail
