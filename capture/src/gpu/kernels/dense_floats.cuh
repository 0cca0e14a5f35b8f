#pragma once

#include "sums.cuh"

// Statistics of floats that lie side by side: what the default listeners ask for. A thread sums a
// group of four vectors about one of its values. For 16-bit floats that is in single precision, and
// double precision is used only between groups.
namespace tensortap::detail::gpu {

constexpr U32 warp_threads = 32;
constexpr U32 group_vectors = 4;

template <Format Type>
constexpr U32 float_size = Type == Format::float32 ? 4 : 2;

template <Format Type>
struct GroupSum {
  using Real = float;
};
template <>
struct GroupSum<Format::float32> {
  using Real = double;
};

/// The value in the low or the high half of `word`, or in all of it.
template <Format Type>
TENSORTAP_DEVICE float float_in(U32 word, bool high) {
  if (Type == Format::float32) return float_of(word);
  if (Type == Format::bfloat16) return float_of(high ? word & 0xFFFF0000U : word << 16U);
  return half_of(high ? word >> 16U : word);
}

template <Format Type>
TENSORTAP_DEVICE float float_at(const unsigned char* address) {
  return float_in<Type>(
      Type == Format::float32 ? load<U32>(address) : load<unsigned short>(address), false);
}

/// Adds the share of `thread`, one of `threads`, to `sums`.
template <Format Type>
TENSORTAP_DEVICE void add_dense_floats(const unsigned char* data, U64 count, U32 thread,
                                       U32 threads, Sums& sums) {
  using Real = typename GroupSum<Type>::Real;
  constexpr U32 size = float_size<Type>;
  constexpr U32 in_vector = sizeof(Vector) / size;
  constexpr U32 in_group = group_vectors * in_vector;
  // A warp's groups are interleaved, so that each load of the warp reads neighbours.
  constexpr U32 vector_stride = warp_threads * sizeof(Vector);
  constexpr U32 in_stretch = warp_threads * in_group;

  const U64 unaligned = (0 - reinterpret_cast<U64>(data)) % sizeof(Vector) / size;
  const U64 head = unaligned < count ? unaligned : count;
  const U64 body = (count - head) / in_stretch * in_stretch;
  for (U64 i = thread; i < count - body; i += threads) {
    add_value(sums, float_at<Type>(data + ((i < head ? i : i + body) * size)));
  }

  U32 groups = 0;
  U32 zeros = 0;
  float min = 0;
  float max = 0;
  float origin = 0;
  double total = 0;
  double total_squares = 0;
  const unsigned char* start = data + (head * size) + (thread % warp_threads * sizeof(Vector));
  const U64 step = U64{threads} / warp_threads * in_stretch;
  for (U64 at = U64{thread} / warp_threads * in_stretch; at < body; at += step) {
    const unsigned char* group = start + (at * size);
    Vector vectors[group_vectors];
    TENSORTAP_UNROLL
    for (U32 i = 0; i < group_vectors; ++i) vectors[i] = load<Vector>(group + (i * vector_stride));

    const auto value_at = [&](U32 i) {
      return float_in<Type>(vectors[i / in_vector].words[i % in_vector * size / 4], i % 2 == 1);
    };
    // The median of three, since sums about an outlier would cancel.
    float low = fminf(value_at(0), value_at(in_vector + 1));
    float high = fmaxf(value_at(0), value_at(in_vector + 1));
    const float pivot = fmaxf(low, fminf(high, value_at((2 * in_vector) + 2)));
    Real sums_of[2] = {};
    Real squares_of[2] = {};
    float group_zeros = 0;
    TENSORTAP_UNROLL
    for (U32 i = 0; i < in_group; ++i) {
      const float value = value_at(i);
      const Real offset = Real{value} - pivot;
      sums_of[i % 2] += offset;
      squares_of[i % 2] += offset * offset;
      low = fminf(low, value);
      high = fmaxf(high, value);
      group_zeros += value == 0 ? 1.0F : 0.0F;
    }
    const Real sum = sums_of[0] + sums_of[1];
    const Real squares = squares_of[0] + squares_of[1];

    // A value is not finite, or the squares have left single precision's range.
    if (!(squares < 0x1p120F && (squares > 0x1p-80F || low == high))) {
      TENSORTAP_DO_NOT_UNROLL
      for (U32 i = 0; i < in_group; ++i) {
        add_value(sums,
                  float_at<Type>(group + (i / in_vector * vector_stride) + (i % in_vector * size)));
      }
      continue;
    }
    if (groups++ == 0) origin = min = max = pivot;
    const double gap = double{pivot} - origin;
    const double shifted = sum + (in_group * gap);
    total += shifted;
    total_squares += squares + (gap * (sum + shifted));
    min = fminf(min, low);
    max = fmaxf(max, high);
    zeros += static_cast<U32>(group_zeros);
  }

  Sums grouped{};
  grouped.finite = U64{groups} * in_group;
  grouped.zero = zeros;
  grouped.min = min;
  grouped.max = max;
  grouped.origin = origin;
  grouped.scale = 1;
  grouped.powers[0] = total;
  grouped.powers[1] = total_squares;
  merge(sums, grouped);
}

}  // namespace tensortap::detail::gpu
