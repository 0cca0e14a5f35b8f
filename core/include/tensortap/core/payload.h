#pragma once

#include <cstddef>
#include <cstdint>

#include "tensortap/kind.h"

// How a record's bytes are arranged. The numbers are stored in runs, so they never change.
namespace tensortap::detail {

inline constexpr std::size_t max_name_bytes = 4096;
inline constexpr std::size_t max_names = 1'000'000;  ///< in one attempt
inline constexpr std::size_t max_dimensions = 64;

/// The arrangement of a whole tensor's elements. The record's shape is always the dense one.
enum class Layout : std::uint8_t {
  dense = 0,  ///< row-major
  /// int64 sparse_dims, int64 nnz, int64 indices[sparse_dims][nnz], then the row-major values,
  /// of shape [nnz, shape[sparse_dims:]...]. Coalesced.
  sparse_coo = 1,
  /// The elements that a mask selects, in row-major order. The attribute "mask" names the
  /// boolean record that holds it.
  masked = 2,
};

/// How the writer compresses a whole tensor.
enum class Encoding : std::uint8_t {
  raw = 0,
  zstd = 1,
  bf16 = 2,
  fp16 = 3,
  mx8_e4m3 = 4,
  exponents = 5,  ///< what the writer makes of a wish for zstd, where it suits the values
};

constexpr bool is_lossy(Encoding encoding) noexcept {
  return encoding >= Encoding::bf16 && encoding <= Encoding::mx8_e4m3;
}

/// Which series of segments takes a record, and so how long it lives.
enum class Series : std::uint8_t {
  values = 0,  ///< one-element tensors and masks, which never expire
  stats = 1,
  histograms = 2,
  tensors = 3,
  window = 4,     ///< whole tensors of the flight recorder
  summaries = 5,  ///< what every reducer but statistics and histograms gives
};
inline constexpr std::size_t series_count = 6;

/// Where a reducer's records go. `kind` is not Kind::tensor.
constexpr Series series_of_reduced(Kind kind) noexcept {
  if (is_summary(kind)) return Series::summaries;
  return kind == Kind::stats ? Series::stats : Series::histograms;
}

}  // namespace tensortap::detail
