#pragma once

#include <cstdint>

#include "kernels/value_blocks.h"
#include "tensortap/stats.h"

namespace tensortap::detail {

/// A power of two that brings values up to `magnitude` where their squares neither overflow nor
/// vanish.
constexpr double safe_scale(double magnitude) noexcept {
  if (magnitude > 0x1p300) return 0x1p-600;
  return magnitude < 0x1p-300 && magnitude > 0 ? 0x1p600 : 1;
}

constexpr std::uint64_t finite_count(const Stats& stats) noexcept {
  return stats.count - stats.nan - stats.posinf - stats.neginf;
}

/// The statistics of each value taken `times` times.
constexpr Stats repeated(Stats stats, std::uint64_t times) noexcept {
  stats.count *= times;
  stats.nan *= times;
  stats.posinf *= times;
  stats.neginf *= times;
  stats.zero *= times;
  return stats;
}

/// Needs DefaultFloatMode. Values that are not finite come in crowds, as in an attention mask, so
/// `expect_non_finite` remembers from block to block whether to skip the attempt that fails on
/// them.
Stats block_stats(const ValueBlock& block, bool& expect_non_finite) noexcept;

}  // namespace tensortap::detail
