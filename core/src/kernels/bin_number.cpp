#include "kernels/bin_number.h"

#include <algorithm>
#include <cstddef>

#include "kernels/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bin_number.cpp"
#include <hwy/foreach_target.h>  // compiles this file once for each target
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "kernels/load_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {
namespace {

constexpr int float_shift = 23 - bin_resolution;
constexpr std::uint32_t rebias = (1023 - 127) * bins_per_octave;

/// Of the values' bits without the sign.
struct Extremes {
  std::uint32_t below_least = ~0U;  ///< one less than the least, so that zero wraps out of the way
  std::uint32_t most = 0;
};

/// `end - begin` is a multiple of the vector's length.
template <DType Type, typename D>
void find_in(D d, const void* data, std::size_t begin, std::size_t end, std::uint32_t* bins,
             Extremes& extremes) {
  const hn::RebindToUnsigned<D> du;
  const auto zeros = hn::Iota(du, zero_bins);
  auto below_least = hn::Set(du, extremes.below_least);
  auto most = hn::Set(du, extremes.most);
  for (std::size_t i = begin; i < end; i += hn::Lanes(d)) {
    const auto bits = hn::BitCast(du, load_values<Type>(d, data, i));
    const auto magnitude = hn::And(bits, hn::Set(du, 0x7FFFFFFF));
    const auto sign = hn::ShiftRight<31>(bits);
    below_least = hn::Min(below_least, hn::Sub(magnitude, hn::Set(du, 1)));
    most = hn::Max(most, magnitude);
    const auto bin = hn::Add(hn::ShiftRight<float_shift>(hn::Sub(magnitude, sign)),
                             hn::Or(hn::ShiftLeft<15>(sign), hn::Set(du, rebias)));
    hn::StoreU(hn::IfThenElse(hn::Eq(magnitude, hn::Zero(du)), zeros, bin), du, bins + i);
  }
  extremes = {hn::GetLane(hn::MinOfLanes(du, below_least)), hn::GetLane(hn::MaxOfLanes(du, most))};
}

template <DType Type>
std::optional<BinRange> find_all(const ValueBlock& block, std::uint32_t* bins) {
  const hn::CappedTag<float, bins_per_octave> d;
  const std::size_t whole = block.count - block.count % hn::Lanes(d);
  Extremes extremes;
  find_in<Type>(d, block.data, 0, whole, bins, extremes);
  find_in<Type>(hn::CappedTag<float, 1>(), block.data, whole, block.count, bins, extremes);
  if (extremes.most >= 0x7F800000 || extremes.below_least < 0x007FFFFF) return std::nullopt;
  const std::uint32_t least = std::min(extremes.below_least, extremes.most);
  return BinRange{(least >> float_shift) + rebias, (extremes.most >> float_shift) + rebias};
}

}  // namespace

std::optional<BinRange> find_bins_of(const ValueBlock& block, std::uint32_t* bins) {
  switch (block.dtype) {
    case DType::bfloat16:
      return find_all<DType::bfloat16>(block, bins);
    case DType::float16:
      return find_all<DType::float16>(block, bins);
    default:
      return find_all<DType::float32>(block, bins);
  }
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::detail {

std::optional<BinRange> find_bins(const ValueBlock& block, std::uint32_t* bins) noexcept {
  return TENSORTAP_FOR_THIS_CPU(find_bins_of)(block, bins);
}

}  // namespace tensortap::detail
#endif
