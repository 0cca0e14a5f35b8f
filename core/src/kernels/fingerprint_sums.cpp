#include "kernels/fingerprint_sums.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/block_stats.h"
#include "kernels/simd_targets.h"
#include "tensortap/core/device_results.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fingerprint_sums.cpp"
#include <hwy/foreach_target.h>  // compiles this file once for each target
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "kernels/load_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {
namespace {

constexpr std::size_t sketch_size = Fingerprint::sketch_size;

/// An element as a number. Wide ones are mixed first, since a product keeps little of high bits.
HWY_INLINE std::uint64_t word_of(const std::byte* element, std::size_t width) {
  std::array<std::uint64_t, 2> words{};
  if (width == 8) {
    std::memcpy(words.data(), element, 8);
  } else {
    std::memcpy(words.data(), element, width);
  }
  return width <= 4 ? words[0] : mix_bits(words[0] ^ mix_bits(words[1]));
}

/// Any values within one page, from `place` on.
template <DType Type>
void add_each(const ValueBlock& values, std::size_t width, const std::byte* bits, PageKey page,
              std::size_t place, Fingerprint& print) {
  std::uint64_t hash = 0;
  for (std::size_t i = 0; i < values.count; ++i) {
    const std::uint32_t key = place_keys[place + i];
    hash += word_of(bits + (i * width), width) * key;
    const double value = load_value<Type>(values.data, i);
    const double sign = 1 - (2 * static_cast<double>((key * page.sign_factor()) >> 31U));
    print.sketch[page.sum_of(place + i)] += std::isfinite(value) ? sign * value : 0;
  }
  bool expect_non_finite = false;
  const Stats stats = block_stats(values, expect_non_finite);
  print.hash += hash * page.factor();
  print.nonfinite += stats.count - finite_count(stats);
  print.norm = std::hypot(print.norm, stats.l2());
}

#if HWY_TARGET != HWY_SCALAR
/// The same for a multiple of `sketch_size` floats, but it adds their squares to `squares`. Returns
/// false, and adds nothing, if one is not finite or their squares leave single precision's range.
template <DType Type>
bool add_vectors(const ValueBlock& values, PageKey page, std::size_t place, Fingerprint& print,
                 double& squares) {
  const hn::CappedTag<float, 16> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const hn::Repartition<std::uint64_t, decltype(d)> pairs;
  constexpr std::size_t lanes = hn::MaxLanes(d);
  const auto sign_factor = hn::Set(du, page.sign_factor());
  const std::uint32_t* keys = place_keys.data() + place;
  const void* data = values.data;
  auto hash = hn::Zero(pairs);
  auto square_sums = hn::Zero(d);
  alignas(64) std::array<float, 2 * sketch_size> sums;  // twice over, so that it can be turned
  // The next block is asked for in the order of memory, which the loops below do not follow.
  const auto* ahead =
      static_cast<const std::byte*>(data) + (ValueBlock::max_floats * element_size(Type));
  for (std::size_t column = 0; column < sketch_size; column += lanes) {
    auto sum = hn::Zero(d);
    auto column_squares = sum;
    for (std::size_t i = column; i < values.count; i += sketch_size) {
      __builtin_prefetch(ahead);
      ahead += lanes * element_size(Type);
      const auto value = load_values<Type>(d, data, i);
      auto bits = hn::BitCast(du, value);
      if constexpr (Type != DType::float32) {
        const hn::Rebind<std::uint16_t, decltype(d)> halves;
        bits = hn::PromoteTo(du, hn::LoadU(halves, static_cast<const std::uint16_t*>(data) + i));
      }
      const auto key = hn::LoadU(du, keys + i);
      const auto odd_bits = hn::BitCast(du, hn::ShiftRight<32>(hn::BitCast(pairs, bits)));
      hash = hash + (hn::MulEven(bits, key) + hn::MulEven(odd_bits, hn::LoadU(du, keys + i + 1)));
      sum = sum + hn::Xor(value, hn::And(hn::BitCast(d, key * sign_factor), hn::SignBit(d)));
      column_squares = hn::MulAdd(value, value, column_squares);
    }
    square_sums = square_sums + column_squares;
    hn::Store(sum, d, sums.data() + column);
    hn::Store(sum, d, sums.data() + sketch_size + column);
  }
  const float total = hn::GetLane(hn::SumOfLanes(d, square_sums));
  const std::uint64_t page_hash = hn::GetLane(hn::SumOfLanes(pairs, hash));
  const bool all_zero = total == 0 && page_hash == 0;
  if (!std::isfinite(total) || (total < 0x1p-100F && !all_zero)) return false;
  print.hash += page_hash * page.factor();
  squares += total;
  const float* turned = sums.data() + sketch_size - page.sum_of(place);
  const hn::ScalableTag<double> wide;
  for (std::size_t i = 0; i < sketch_size; i += hn::Lanes(wide)) {
    const auto part =
        hn::PromoteTo(wide, hn::LoadU(hn::Rebind<float, decltype(wide)>(), turned + i));
    hn::StoreU(hn::LoadU(wide, &print.sketch[i]) + part, wide, &print.sketch[i]);
  }
  return true;
}
#endif

template <DType Type>
void add_pages(const ValueBlock& values, DType dtype, const std::byte* bits, std::uint64_t position,
               Fingerprint& print) {
  const std::size_t width = element_size(dtype);
  double squares = 0;
  for (std::size_t done = 0; done < values.count;) {
    const PageKey page((position + done) / page_length);
    const std::size_t place = (position + done) % page_length;
    const std::size_t length = std::min(page_length - place, values.count - done);
    std::size_t taken = 0;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (Type != DType::float64) {
      const std::size_t whole = length - (length % sketch_size);
      if (whole != 0 && add_vectors<Type>(values.slice(done, whole), page, place, print, squares)) {
        taken = whole;
      }
    }
#endif
    if (taken < length) {
      add_each<Type>(values.slice(done + taken, length - taken), width,
                     bits + ((done + taken) * width), page, place + taken, print);
    }
    done += length;
  }
  print.norm = std::hypot(print.norm, std::sqrt(squares));
  print.count += values.count;
  print.hash += values.count * hash_of_dtype(dtype);
}

}  // namespace

void add_fingerprint_values(const ValueBlock& values, DType dtype, const std::byte* bits,
                            std::uint64_t position, Fingerprint& print) {
  with_type(values.dtype,
            [&]<DType Type>() { add_pages<Type>(values, dtype, bits, position, print); });
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::detail {

void add_to_fingerprint(const ValueBlock& values, DType dtype, const std::byte* bits,
                        std::uint64_t position, Fingerprint& print) noexcept {
  TENSORTAP_FOR_THIS_CPU(add_fingerprint_values)(values, dtype, bits, position, print);
}

}  // namespace tensortap::detail
#endif
