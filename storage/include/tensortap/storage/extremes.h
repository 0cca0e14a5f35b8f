#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tensortap/stats.h"

namespace tensortap::detail {

// Bits that say which values were not finite. They are stored in runs, so they never change.
inline constexpr std::uint8_t nan_mark = 1;
inline constexpr std::uint8_t infinity_mark = 2;

inline std::uint8_t marks_of(const Stats& stats) noexcept {
  return (stats.nan != 0 ? nan_mark : 0) | ((stats.posinf | stats.neginf) != 0 ? infinity_mark : 0);
}

inline std::uint8_t marks_of(double number) noexcept {
  return (std::isnan(number) ? nan_mark : 0) | (std::isinf(number) ? infinity_mark : 0);
}

/// The lowest and the highest of some finite values, in single precision, which saturates.
/// Including a value twice changes nothing, and neither does the order.
struct Extremes {
  float low = std::numeric_limits<float>::infinity();
  float high = -std::numeric_limits<float>::infinity();

  [[nodiscard]] bool empty() const noexcept { return low > high; }
  void include(Extremes other) noexcept {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }
  void include(double value) noexcept {
    if (!std::isfinite(value)) return;
    constexpr double largest = std::numeric_limits<float>::max();
    const auto narrow = static_cast<float>(std::clamp(value, -largest, largest));
    include({narrow, narrow});
  }
};
static_assert(sizeof(Extremes) == 8);

}  // namespace tensortap::detail
