#include "kernels/block_stats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/block_stats.cpp"
#include <hwy/foreach_target.h>  // compiles this file once for each target
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "kernels/load_values-inl.h"
#include "kernels/sum_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {
namespace {

double scale_for(const Sums& sums) { return safe_scale(std::max(-sums.min, sums.max)); }

/// Completes `stats` from the sums over its `finite` values.
void finish(const Sums& sums, std::uint64_t finite, Stats& stats) {
  const auto count = static_cast<double>(finite);
  const double variance =
      std::max(0.0, sums.squares * count - sums.sum * sums.sum) / (count * count);
  const double unscale = 1 / sums.scale;
  stats.min = sums.min + 0.0;  // -0 becomes 0, whichever of them came first
  stats.max = sums.max + 0.0;
  // One rounding of the total keeps a mean exact where it can be, such as the 0 of {-1, 0, 1}.
  const double mean = std::fma(sums.origin * sums.scale, count, sums.sum) / count * unscale;
  stats.mean = std::clamp(mean, stats.min, stats.max);
  stats.std = std::min(std::sqrt(variance) * unscale, std::max(-stats.min, stats.max));
}

/// Counts NaN and infinities into `stats`, and copies the values with `stand_in` in their place.
template <DType Type>
void copy_finite(const ValueBlock& block, Lane<Type> stand_in, Lane<Type>* out, Stats& stats) {
  const hn::ScalableTag<Lane<Type>> d;
  const hn::RebindToSigned<decltype(d)> di;
  constexpr auto infinity = std::numeric_limits<Lane<Type>>::infinity();
  auto finite = hn::Zero(di);
  auto posinf = hn::Zero(di);
  auto neginf = hn::Zero(di);
  const void* data = block.data;
  const std::size_t whole = block.count - block.count % hn::Lanes(d);
  for (std::size_t i = 0; i < whole; i += hn::Lanes(d)) {
    const auto values = load_values<Type>(d, data, i);
    const auto is_finite = hn::Lt(hn::Abs(values), hn::Set(d, infinity));
    finite = tally(d, is_finite, finite);
    posinf = tally(d, hn::Eq(values, hn::Set(d, infinity)), posinf);
    neginf = tally(d, hn::Eq(values, hn::Set(d, -infinity)), neginf);
    hn::StoreU(hn::IfThenElse(is_finite, values, hn::Set(d, stand_in)), d, out + i);
  }
  stats.posinf = total(di, posinf);
  stats.neginf = total(di, neginf);
  stats.nan = whole - total(di, finite) - stats.posinf - stats.neginf;
  for (std::size_t i = whole; i < block.count; ++i) {
    const auto value = load_value<Type>(data, i);
    stats.nan += std::isnan(value) ? 1 : 0;
    stats.posinf += value == infinity ? 1 : 0;
    stats.neginf += value == -infinity ? 1 : 0;
    out[i] = std::isfinite(value) ? value : stand_in;
  }
}

/// For a block with NaN, infinities or extreme doubles. The origin stands in for what is not
/// finite, and so adds nothing to the sums.
template <DType Type>
HWY_NOINLINE Stats careful_stats(const ValueBlock& block) {
  constexpr DType clean_type = Type == DType::float64 ? DType::float64 : DType::float32;
  constexpr std::size_t most =
      Type == DType::float64 ? ValueBlock::max_doubles : ValueBlock::max_floats;
  alignas(64) std::array<Lane<Type>, most> clean;

  std::size_t first = 0;
  while (first + 1 < block.count && !std::isfinite(load_value<Type>(block.data, first))) ++first;
  const Lane<Type> origin = load_value<Type>(block.data, first);
  Stats stats{.count = block.count};
  copy_finite<Type>(block, origin, clean.data(), stats);
  const std::uint64_t replaced = stats.nan + stats.posinf + stats.neginf;
  if (replaced == block.count) return stats;

  Sums sums = sum_values<clean_type>(clean.data(), block.count, origin, 1);
  if (const double scale = scale_for(sums); scale != 1) {
    sums = sum_values<clean_type>(clean.data(), block.count, origin, scale);
  }
  stats.zero = sums.zeros - (origin == 0 ? replaced : 0);
  finish(sums, block.count - replaced, stats);
  return stats;
}

template <DType Type>
Sums sums_of(const ValueBlock& block) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (is_half<Type>) {
    if (block.count % halves_in_turn == 0) {
      const Sums sums = sum_halves_in_groups<Type>(block.data, block.count);
      // Single precision will do if no square that matters has left its range, and the variance
      // is an eighth of the mean square or more, so that little cancels.
      const double largest = std::max(-sums.min, sums.max);
      if ((largest == 0 || largest > 0x1p-40) && std::isfinite(sums.squares) &&
          8 * sums.sum * sums.sum <= 7 * sums.squares * static_cast<double>(block.count)) {
        return sums;
      }
    }
  }
#endif
  const double origin = is_half<Type> ? 0 : load_value<Type>(block.data, 0);
  return sum_values<Type>(block.data, block.count, origin, 1);
}

template <DType Type>
Stats stats_of(const ValueBlock& block, bool expect_non_finite) {
  if (expect_non_finite) return careful_stats<Type>(block);
  const Sums sums = sums_of<Type>(block);
  if (!std::isfinite(sums.squares) || scale_for(sums) != 1) return careful_stats<Type>(block);
  Stats stats{.count = block.count, .zero = sums.zeros};
  finish(sums, block.count, stats);
  return stats;
}

}  // namespace

Stats stats_of_block(const ValueBlock& block, bool expect_non_finite) {
  return with_type(block.dtype,
                   [&]<DType Type>() { return stats_of<Type>(block, expect_non_finite); });
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::detail {

Stats block_stats(const ValueBlock& block, bool& expect_non_finite) noexcept {
  Stats stats;
  block.for_each_piece([&](const ValueBlock& piece) {
    const Stats part = TENSORTAP_FOR_THIS_CPU(stats_of_block)(piece, expect_non_finite);
    expect_non_finite = finite_count(part) != part.count;
    if (stats.count == 0) {
      stats = part;
    } else {
      stats.merge(part);
    }
  });
  return stats;
}

}  // namespace tensortap::detail
#endif
