#pragma once

#include "kernels/value_blocks.h"
#include "tensortap/stats.h"

namespace tensortap::detail {

/// A power of two that brings values up to `magnitude` where their squares neither overflow nor
/// vanish.
constexpr double safe_scale(double magnitude) noexcept {
  if (magnitude > 0x1p300) return 0x1p-600;
  return magnitude < 0x1p-300 && magnitude > 0 ? 0x1p600 : 1;
}

/// Needs DefaultFloatMode. `expect_non_finite` skips the attempt that only suits finite values.
Stats block_stats(const ValueBlock& block, bool expect_non_finite) noexcept;

}  // namespace tensortap::detail
