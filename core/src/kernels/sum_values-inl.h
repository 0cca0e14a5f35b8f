// Sums a ValueBlock's values. Compiled once for each Highway target, hence this guard.
#if defined(TENSORTAP_SUM_VALUES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORTAP_SUM_VALUES_INL_H
#undef TENSORTAP_SUM_VALUES_INL_H
#else
#define TENSORTAP_SUM_VALUES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/load_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {

/// Sums are of `(value - origin) * scale`, in double precision. The origin is one of the values,
/// so however far out it lies, cancellation costs no more than a factor of the block's length.
/// For 16-bit floats it is 0: when they lie close enough to cancel, their sums are exact.
struct Sums {
  double origin;
  double scale;
  double min;
  double max;
  double sum = 0;
  double squares = 0;  ///< not finite if any value is not
  std::uint64_t zeros = 0;
};

template <DType Type>
constexpr bool is_half = Type == DType::bfloat16 || Type == DType::float16;

/// Adds 1 to the lanes of `counts` that `mask` selects.
template <typename D, typename V>
HWY_INLINE V tally(D d, hn::Mask<D> mask, V counts) {
  const hn::RebindToSigned<D> di;
  if constexpr (HWY_TARGET <= HWY_AVX3) {  // compiles to one masked instruction
    return hn::IfThenElse(hn::RebindMask(di, mask), hn::Add(counts, hn::Set(di, 1)), counts);
  } else {
    return hn::Sub(counts, hn::BitCast(di, hn::VecFromMask(d, mask)));
  }
}

template <typename D>
HWY_INLINE std::uint64_t total(D d, hn::Vec<D> counts) {
  return static_cast<std::uint64_t>(hn::GetLane(hn::SumOfLanes(d, counts)));
}

/// The running sums. Four chains of squares hide the latency of a multiply-add, and more would not
/// fit AVX2's registers.
class Chains {
 public:
  using Tag = hn::ScalableTag<double>;
  static constexpr std::size_t lanes = hn::MaxLanes(Tag());
  static constexpr std::size_t step = 4 * lanes;  ///< values in one call of `add`

  HWY_INLINE Chains() : sum_(hn::Zero(Tag())), a_(sum_), b_(sum_), c_(sum_), d_(sum_) {}

  HWY_INLINE void add(hn::Vec<Tag> a, hn::Vec<Tag> b, hn::Vec<Tag> c, hn::Vec<Tag> d) {
    sum_ = sum_ + ((a + b) + (c + d));
    a_ = hn::MulAdd(a, a, a_);
    b_ = hn::MulAdd(b, b, b_);
    c_ = hn::MulAdd(c, c, c_);
    d_ = hn::MulAdd(d, d, d_);
  }

  HWY_INLINE void store(Sums& sums) const {
    sums.sum = hn::GetLane(hn::SumOfLanes(Tag(), sum_));
    sums.squares = hn::GetLane(hn::SumOfLanes(Tag(), (a_ + b_) + (c_ + d_)));
  }

 private:
  hn::Vec<Tag> sum_;
  hn::Vec<Tag> a_, b_, c_, d_;
};

template <DType Type>
HWY_INLINE hn::Vec<Chains::Tag> load_doubles(const void* data, std::size_t i) {
  const auto values = load_values<Type>(hn::Rebind<Lane<Type>, Chains::Tag>(), data, i);
  if constexpr (Type == DType::float64) {
    return values;
  } else {
    return hn::PromoteTo(Chains::Tag(), values);
  }
}

/// `count` is a multiple of Chains::step.
template <DType Type>
void sum_wide_vectors(const void* data, std::size_t count, Sums& sums) {
  const hn::ScalableTag<Lane<Type>> d;
  const hn::RebindToSigned<decltype(d)> di;
  constexpr std::size_t lanes = hn::MaxLanes(d);
  const auto scale = hn::Set(Chains::Tag(), Type == DType::float64 ? sums.scale : 1.0);
  const auto origin = hn::Set(Chains::Tag(), sums.origin * sums.scale);
  auto low = hn::Set(d, load_value<Type>(data, 0));
  auto high = low;
  auto zeros = hn::Zero(di);
  Chains chains;
  for (std::size_t i = 0; i < count; i += Chains::step) {
#pragma GCC unroll 2
    for (std::size_t k = 0; k < Chains::step; k += 2 * lanes) {
      const auto a = load_values<Type>(d, data, i + k);
      const auto b = load_values<Type>(d, data, i + k + lanes);
      low = hn::Min(low, hn::Min(a, b));
      high = hn::Max(high, hn::Max(a, b));
      zeros = tally(d, hn::Eq(b, hn::Zero(d)), tally(d, hn::Eq(a, hn::Zero(d)), zeros));
    }
    chains.add(hn::MulSub(load_doubles<Type>(data, i), scale, origin),
               hn::MulSub(load_doubles<Type>(data, i + Chains::lanes), scale, origin),
               hn::MulSub(load_doubles<Type>(data, i + 2 * Chains::lanes), scale, origin),
               hn::MulSub(load_doubles<Type>(data, i + 3 * Chains::lanes), scale, origin));
  }
  sums.min = hn::GetLane(hn::MinOfLanes(d, low));
  sums.max = hn::GetLane(hn::MaxOfLanes(d, high));
  sums.zeros = total(di, zeros);
  chains.store(sums);
}

/// The extremes and zeros of 16-bit floats, which are compared as integers, twice as many at a
/// time. In one loop with the sums, AVX2 would run out of registers.
template <DType Type>
void tally_halves(const void* data, std::size_t count, Sums& sums) {
  const auto* halves = static_cast<const std::uint16_t*>(data);
  const hn::ScalableTag<std::uint16_t> du;
  const hn::ScalableTag<std::int16_t> di;
  auto least = hn::Set(du, halves[0]);
  auto most = least;
  auto most_signed = hn::BitCast(di, least);
  auto zeros = hn::Zero(di);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < count; i += hn::MaxLanes(du)) {
    const auto bits = hn::LoadU(du, halves + i);
    least = hn::Min(least, bits);
    most = hn::Max(most, bits);
    most_signed = hn::Max(most_signed, hn::BitCast(di, bits));
    zeros = tally(du, hn::Eq(hn::Add(bits, bits), hn::Zero(du)), zeros);
  }
  // As unsigned numbers, positive values ascend and then negative ones descend.
  const std::uint16_t first = hn::GetLane(hn::MinOfLanes(du, least));
  const std::uint16_t last = hn::GetLane(hn::MaxOfLanes(du, most));
  const auto last_positive =
      static_cast<std::uint16_t>(hn::GetLane(hn::MaxOfLanes(di, most_signed)));
  sums.min = load_value<Type>(last >= 0x8000 ? &last : &first, 0);
  sums.max = load_value<Type>(first >= 0x8000 ? &first : &last_positive, 0);
  sums.zeros = total(di, zeros);
}

/// `sum_wide_vectors` for 16-bit floats.
template <DType Type>
void sum_half_vectors(const void* data, std::size_t count, Sums& sums) {
  Chains chains;
  for (std::size_t i = 0; i < count; i += Chains::step) {
    chains.add(load_doubles<Type>(data, i), load_doubles<Type>(data, i + Chains::lanes),
               load_doubles<Type>(data, i + 2 * Chains::lanes),
               load_doubles<Type>(data, i + 3 * Chains::lanes));
  }
  chains.store(sums);
  tally_halves<Type>(data, count, sums);
}

#if HWY_TARGET != HWY_SCALAR
constexpr std::size_t halves_in_turn = 256;

/// Widening each 16-bit float to a double takes longer than all the rest. So this adds them in
/// groups of eight in single precision, where their squares are exact, and widens only the groups'
/// sums. Those are off by 2^-22 at most. `count` is a multiple of `halves_in_turn`.
template <DType Type>
Sums sum_halves_in_groups(const void* data, std::size_t count) {
  const auto* halves = static_cast<const std::uint16_t*>(data);
  const hn::ScalableTag<std::uint16_t> du;
  const hn::ScalableTag<float> df;
  const hn::Half<decltype(df)> part;
  const hn::ScalableTag<double> wide;
  constexpr std::size_t lanes = hn::MaxLanes(du);
  auto sum = hn::Zero(wide);
  auto squares = sum;
  for (std::size_t i = 0; i < count; i += 4 * lanes) {
    auto group_sum = hn::Zero(df);
    auto squares_a = group_sum;
    auto squares_b = group_sum;
#pragma GCC unroll 4
    for (std::size_t k = 0; k < 4 * lanes; k += lanes) {
      // The next block, which nothing would ask for during the tally.
      if (k * 2 % 64 == 0) __builtin_prefetch(halves + count + i + k);
      auto a = hn::Zero(df);
      auto b = a;
      load_in_any_order<Type>(df, data, i + k, a, b);
      group_sum = k == 0 ? a + b : group_sum + (a + b);
      squares_a = hn::MulAdd(a, a, squares_a);
      squares_b = hn::MulAdd(b, b, squares_b);
    }
    const auto group_squares = squares_a + squares_b;
    sum = sum + (hn::PromoteTo(wide, hn::LowerHalf(part, group_sum)) +
                 hn::PromoteTo(wide, hn::UpperHalf(part, group_sum)));
    squares = squares + (hn::PromoteTo(wide, hn::LowerHalf(part, group_squares)) +
                         hn::PromoteTo(wide, hn::UpperHalf(part, group_squares)));
  }
  Sums sums{.origin = 0, .scale = 1, .min = 0, .max = 0};
  tally_halves<Type>(data, count, sums);
  sums.sum = hn::GetLane(hn::SumOfLanes(wide, sum));
  sums.squares = hn::GetLane(hn::SumOfLanes(wide, squares));
  return sums;
}
#endif

/// `scale` is 1 unless Type is float64.
template <DType Type>
Sums sum_values(const void* data, std::size_t count, double origin, double scale) {
  const double first = load_value<Type>(data, 0);
  Sums sums{.origin = origin, .scale = scale, .min = first, .max = first};
  const std::size_t whole = count - count % Chains::step;
  if constexpr (is_half<Type>) {
    if (whole != 0) sum_half_vectors<Type>(data, whole, sums);
  } else {
    if (whole != 0) sum_wide_vectors<Type>(data, whole, sums);
  }
  for (std::size_t i = whole; i < count; ++i) {
    const double value = load_value<Type>(data, i);
    const double offset = value * scale - origin * scale;
    sums.min = std::min(sums.min, value);
    sums.max = std::max(sums.max, value);
    sums.zeros += value == 0 ? 1 : 0;
    sums.sum += offset;
    sums.squares += offset * offset;
  }
  return sums;
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
