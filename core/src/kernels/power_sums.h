#pragma once

#include <array>

#include "kernels/value_blocks.h"
#include "tensortap/stats.h"

namespace tensortap::detail {

/// Means over finite values.
struct PowerMeans {
  double unit = 1;
  std::array<double, 4> powers{};  ///< the first four, of (value - an origin) / unit
  double magnitude = 0;
  double least = 0;  ///< the smallest magnitude above zero, or infinity
};

/// `stats` are those of `block`, which has a finite value. Needs DefaultFloatMode.
PowerMeans power_means(const ValueBlock& block, const Stats& stats) noexcept;

}  // namespace tensortap::detail
