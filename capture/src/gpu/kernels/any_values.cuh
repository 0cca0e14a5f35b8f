#pragma once

#include "sums.cuh"

// Every reducer, for every dtype and any strides, one value at a time.
namespace tensortap::detail::gpu {

TENSORTAP_DEVICE I64 offset_of(const Axes& axes, U64 index) {
  I64 offset = 0;
  U32 axis = 0;
  for (; axis + 1 < axes.count; ++axis) {
    offset += static_cast<I64>(index % axes.extents[axis]) * axes.strides[axis];
    index /= axes.extents[axis];
  }
  return offset + (static_cast<I64>(index) * axes.strides[axis]);
}

/// SplitMix64, as in the host's fingerprints.
TENSORTAP_DEVICE U64 mixed(U64 bits) {
  bits += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

struct Loaded {
  double value;
  U64 word;  ///< what a fingerprint hashes
};

TENSORTAP_DEVICE Loaded load_element(const Row& row, const unsigned char* address) {
  const Format format = row.format;
  switch (format) {
    case Format::one_byte: {
      const U32 bits = load<unsigned char>(address);
      return {row.byte_values[bits], bits};
    }
    case Format::uint16:
    case Format::int16:
    case Format::float16:
    case Format::bfloat16: {
      const U32 bits = load<unsigned short>(address);
      if (format == Format::bfloat16) return {float_of(bits << 16U), bits};
      if (format == Format::float16) return {half_of(bits), bits};
      const int whole = format == Format::int16 ? static_cast<short>(bits) : static_cast<int>(bits);
      return {static_cast<double>(whole), bits};
    }
    case Format::uint32:
    case Format::int32:
    case Format::float32:
    case Format::complex32: {
      const U32 bits = load<U32>(address);
      if (format == Format::float32) return {float_of(bits), bits};
      if (format == Format::uint32) return {static_cast<double>(bits), bits};
      if (format == Format::int32) return {static_cast<double>(static_cast<int>(bits)), bits};
      return {hypot(double{half_of(bits)}, double{half_of(bits >> 16U)}), bits};
    }
    default:
      break;
  }
  const U64 low = load<U64>(address);
  const U64 high = format == Format::complex128 ? load<U64>(address + 8) : 0;
  const U64 word = mixed(low ^ mixed(high));
  if (format == Format::float64) return {double_of(low), word};
  if (format == Format::uint64) return {static_cast<double>(low), word};
  if (format == Format::int64) return {static_cast<double>(static_cast<I64>(low)), word};
  if (format == Format::complex128) return {hypot(double_of(low), double_of(high)), word};
  return {hypot(double{float_of(static_cast<U32>(low))},
                double{float_of(static_cast<U32>(low >> 32U))}),
          word};
}

/// A block counts the usual magnitudes, from 2^-56 to 2^24, in shared memory.
constexpr U32 first_near_bin = 2 * (150 - 56) * 16;
constexpr U32 near_bin_count = 2 * (56 + 24) * 16;

/// For a finite value that is not zero.
TENSORTAP_DEVICE void count_in_bin(const Row& row, double value, U32* near_bins) {
  const U32 negative = value < 0 ? 1 : 0;
  const auto magnitude = static_cast<U32>((bits_of(fabs(value)) - negative) >> 48U);
  const U32 bin = (2 * (magnitude - first_bin)) + negative;
  if (bin - first_near_bin < near_bin_count) {
    add_atomically(near_bins + (bin - first_near_bin), 1);
  } else if (bin < bin_count) {
    add_atomically(row.bin_totals + bin, 1);
  }
}

/// The share of `thread`, one of `threads`, in the values of the cell at `data`. For a fingerprint,
/// a thread takes only values that go to its own sum of the sketch, so no order is left to chance.
TENSORTAP_DEVICE void add_any_values(const Row& row, const unsigned char* data, U32 thread,
                                     U32 threads, Sums& sums, U32* near_bins, double& sketch) {
  constexpr U32 page_length = 1024;
  const bool fingerprint = (row.extras & with_fingerprint) != 0;
  const U64 first = row.first_position;
  const U64 end = first + row.reduced.size;
  double signed_sum = 0;
  for (U64 at = (first / sketch_sums * sketch_sums) + thread; at < end + sketch_sums;
       at += threads) {
    U64 position = at;
    U64 page_key = 0;
    if (fingerprint) {
      page_key = mixed(~(at / page_length));
      position = (at / sketch_sums * sketch_sums) + ((at - (page_key >> 1U)) % sketch_sums);
    }
    if (position < first || position >= end) continue;
    const Loaded element = load_element(row, data + offset_of(row.reduced, position - first));
    const bool finite = add_value(sums, element.value);
    if ((row.extras & with_histogram) != 0 && finite && element.value != 0) {
      count_in_bin(row, element.value, near_bins);
    }
    if (!fingerprint) continue;
    const U32 key = static_cast<U32>(mixed(position % page_length)) | 1U;
    sums.hash += element.word * key * (page_key | 1U);
    const bool negative = (key * (static_cast<U32>(page_key >> 32U) | 1U)) >> 31U != 0;
    if (finite) signed_sum += negative ? -element.value : element.value;
  }
  sketch = signed_sum;
}

}  // namespace tensortap::detail::gpu
