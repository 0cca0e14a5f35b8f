// Reads a ValueBlock's values. Compiled once for each Highway target, hence this guard.
#if defined(TENSORTAP_LOAD_VALUES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORTAP_LOAD_VALUES_INL_H
#undef TENSORTAP_LOAD_VALUES_INL_H
#else
#define TENSORTAP_LOAD_VALUES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tensortap/core/small_float.h"
#include "tensortap/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// The C++ type that holds every value of `Type`.
template <DType Type>
using Lane = std::conditional_t<Type == DType::float64, double, float>;

template <DType Type>
HWY_INLINE Lane<Type> load_value(const void* data, std::size_t i) {
  if constexpr (Type == DType::bfloat16) {
    return bfloat16_value(static_cast<const std::uint16_t*>(data)[i]);
  } else if constexpr (Type == DType::float16) {
    return float16_value(static_cast<const std::uint16_t*>(data)[i]);
  } else {
    return static_cast<const Lane<Type>*>(data)[i];
  }
}

/// A vector of Lane<Type>, from value `i` on.
template <DType Type, typename D>
HWY_INLINE hn::Vec<D> load_values(D d, const void* data, std::size_t i) {
  if constexpr (Type == DType::float32 || Type == DType::float64) {
    return hn::LoadU(d, static_cast<const Lane<Type>*>(data) + i);
  } else if constexpr (Type == DType::float16 && HWY_TARGET <= HWY_AVX2) {
    const hn::Rebind<hwy::float16_t, D> halves;
    return hn::PromoteTo(d, hn::LoadU(halves, static_cast<const hwy::float16_t*>(data) + i));
  } else {
    const hn::RebindToUnsigned<D> du;
    const hn::Rebind<std::uint16_t, D> halves;
    const auto bits =
        hn::PromoteTo(du, hn::LoadU(halves, static_cast<const std::uint16_t*>(data) + i));
    const auto high = hn::BitCast(d, hn::ShiftLeft<16>(bits));
    if constexpr (Type == DType::bfloat16) return high;
    // Where Highway emulates float16, it reads infinities and NaN as finite.
    const auto moved = hn::BitCast(d, hn::ShiftLeft<13>(hn::And(bits, hn::Set(du, 0x7FFF))));
    const auto finite = hn::Mul(moved, hn::Set(d, 0x1p112F));
    const auto other = hn::Or(moved, hn::BitCast(d, hn::Set(du, 0x7F800000)));
    return hn::CopySign(hn::IfThenElse(hn::Lt(finite, hn::Set(d, 65536.0F)), finite, other), high);
  }
}

/// Two vectors of floats from value `i` on, for sums in which their order does not matter.
template <DType Type, typename D>
HWY_INLINE void load_in_any_order(D d, const void* data, std::size_t i, hn::Vec<D>& a,
                                  hn::Vec<D>& b) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Type == DType::bfloat16) {  // a pair of these becomes two floats without a shuffle
    const hn::RebindToUnsigned<D> du;
    const hn::Repartition<std::uint16_t, D> halves;
    const auto pairs =
        hn::BitCast(du, hn::LoadU(halves, static_cast<const std::uint16_t*>(data) + i));
    a = hn::BitCast(d, hn::ShiftLeft<16>(pairs));
    b = hn::BitCast(d, hn::And(pairs, hn::Set(du, 0xFFFF0000)));
    return;
  }
#endif
  a = load_values<Type>(d, data, i);
  b = load_values<Type>(d, data, i + hn::Lanes(d));
}

/// Calls `use.template operator()<Type>()` for a ValueBlock's dtype.
template <typename Use>
HWY_INLINE auto with_type(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::float32:
      return use.template operator()<DType::float32>();
    case DType::bfloat16:
      return use.template operator()<DType::bfloat16>();
    case DType::float16:
      return use.template operator()<DType::float16>();
    default:
      return use.template operator()<DType::float64>();
  }
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
