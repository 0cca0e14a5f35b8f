#include "kernels/power_sums.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/block_stats.h"
#include "kernels/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/power_sums.cpp"
#include <hwy/foreach_target.h>  // compiles this file once for each target
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "kernels/load_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {
namespace {

struct PowerSums {
  double scale;   ///< a power of two
  double origin;  ///< scaled
  // Of value * scale - origin:
  double cubes = 0;
  double fourths = 0;
  double magnitudes = 0;  ///< times `share`, so that the sum cannot overflow
  double share;
  double least = std::numeric_limits<double>::infinity();
};

/// Of finite floats, in single precision, where terms of one sign lose little. Returns how many it
/// has added.
template <DType Type>
std::size_t add_vectors(const ValueBlock& block, PowerSums& sums) {
  const hn::ScalableTag<float> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  constexpr std::size_t lanes = hn::MaxLanes(d);
  const std::size_t whole = block.count - (block.count % (2 * lanes));
  const auto scale = hn::Set(d, static_cast<float>(sums.scale));
  const auto origin = hn::Set(d, static_cast<float>(sums.origin));
  const auto one = hn::Set(du, 1);
  auto below_least =
      hn::Set(du, ~0U);  // one less than the least, so that zero wraps out of the way
  const void* data = block.data;
  for (std::size_t i = 0; i < whole;) {
    auto cubes = hn::Zero(d);
    auto fourths = cubes;
    auto magnitudes = cubes;
    for (const std::size_t end = std::min(whole, i + (128 * lanes)); i < end; i += 2 * lanes) {
      // The next block, which nothing else would ask for meanwhile.
      const auto* ahead =
          static_cast<const std::byte*>(data) + ((i + ValueBlock::max_floats) * element_size(Type));
      __builtin_prefetch(ahead);
      if constexpr (2 * lanes * element_size(Type) > 64) __builtin_prefetch(ahead + 64);
      auto a = hn::Zero(d);
      auto b = a;
      load_in_any_order<Type>(d, data, i, a, b);
      const auto size_a = hn::Abs(a);
      const auto size_b = hn::Abs(b);
      magnitudes = magnitudes + (size_a + size_b);
      below_least = hn::Min(below_least,
                            hn::Min(hn::BitCast(du, size_a) - one, hn::BitCast(du, size_b) - one));
      a = hn::MulSub(a, scale, origin);
      b = hn::MulSub(b, scale, origin);
      const auto square_a = a * a;
      const auto square_b = b * b;
      cubes = hn::MulAdd(square_a, a, hn::MulAdd(square_b, b, cubes));
      fourths = hn::MulAdd(square_a, square_a, hn::MulAdd(square_b, square_b, fourths));
    }
    sums.cubes += hn::GetLane(hn::SumOfLanes(d, cubes));
    sums.fourths += hn::GetLane(hn::SumOfLanes(d, fourths));
    sums.magnitudes += hn::GetLane(hn::SumOfLanes(d, magnitudes)) * sums.share;
  }
  const std::uint32_t least = hn::GetLane(hn::MinOfLanes(du, below_least)) + 1;
  if (least != 0) sums.least = std::bit_cast<float>(least);
  return whole;
}

template <DType Type>
PowerMeans means_of(const ValueBlock& block, const Stats& stats) {
  // About 1 / std, with which the powers stay in range. Without any spread there are no powers.
  const int exponent =
      std::clamp(std::ilogb(stats.std > 0 ? stats.std : stats.absmax()), -1000, 1000);
  const double scale = power_of_two(-exponent);
  PowerSums sums{.scale = scale,
                 .origin = stats.mean * scale,
                 .share = 1 / static_cast<double>(finite_count(stats))};
  std::size_t done = 0;
  if constexpr (Type != DType::float64) {
    if (stats.absmax() == 0) return {.least = sums.least};
    if (finite_count(stats) == stats.count && exponent > -100 && stats.absmax() < 0x1p100) {
      sums.origin = static_cast<float>(sums.origin);
      done = add_vectors<Type>(block, sums);
    }
  }
  for (; done < block.count; ++done) {
    const double value = load_value<Type>(block.data, done);
    if (!std::isfinite(value)) continue;
    const double offset = (value * scale) - sums.origin;
    const double square = offset * offset;
    sums.cubes += square * offset;
    sums.fourths += square * square;
    sums.magnitudes += std::abs(value) * sums.share;
    if (value != 0) sums.least = std::min(sums.least, std::abs(value));
  }
  const double offset = (stats.mean * scale) - sums.origin;
  const double spread = stats.std * scale;
  return {.unit = power_of_two(exponent),
          .powers = {offset, (spread * spread) + (offset * offset), sums.cubes * sums.share,
                     sums.fourths * sums.share},
          .magnitude = std::clamp(sums.magnitudes, 0.0, stats.absmax()),
          .least = sums.least};
}

}  // namespace

PowerMeans power_means_of(const ValueBlock& block, const Stats& stats) {
  return with_type(block.dtype, [&]<DType Type>() { return means_of<Type>(block, stats); });
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::detail {

PowerMeans power_means(const ValueBlock& block, const Stats& stats) noexcept {
  return TENSORTAP_FOR_THIS_CPU(power_means_of)(block, stats);
}

}  // namespace tensortap::detail
#endif
