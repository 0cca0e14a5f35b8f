#pragma once

#include <cstdint>
#include <optional>

#include "kernels/value_blocks.h"

// A bin's number is the top 16 bits of a double: sign, exponent and four bits of fraction. A
// negative value is first moved one step towards zero, so that every bin holds its lower edge.
// The numbers are stored in runs: see docs/internals/payloads.md.
namespace tensortap::detail {

inline constexpr std::uint32_t bin_resolution = 4;
inline constexpr std::uint32_t bins_per_octave = 1U << bin_resolution;
inline constexpr std::uint32_t bin_shift = 52 - bin_resolution;
inline constexpr std::uint32_t negative_bin = 0x8000;  ///< the sign bit
inline constexpr std::uint32_t bin_numbers = 0x10000;
/// No finite value has the last exponent. In memory its bins count zeros, several of them so that
/// the increments for a sparse tensor do not wait for each other.
inline constexpr std::uint32_t zero_bins = negative_bin - bins_per_octave;

/// The bins from `first` to `last`, of either sign.
struct BinRange {
  std::uint32_t first;
  std::uint32_t last;
};

/// Writes the bin of each value of a block of floats. Returns a range that holds all but the
/// zeros, or nothing if there is a NaN, an infinity or a denormal, whose bins are wrong.
std::optional<BinRange> find_bins(const ValueBlock& block, std::uint32_t* bins) noexcept;

}  // namespace tensortap::detail
