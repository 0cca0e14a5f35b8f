#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tensortap/summary_array.h"

namespace tensortap {

/// Enough of a tensor to compare it with another run's. It depends on where each value is in the
/// tensor, and not on the strides.
struct Fingerprint {
  static constexpr std::size_t sketch_size = 64;

  std::uint64_t hash = 0;       ///< of the bits
  std::uint64_t count = 0;      ///< all values, finite or not
  std::uint64_t nonfinite = 0;  ///< these are in the hash, and count as 0 in what follows
  double norm = 0;              ///< L2
  /// Sums of the values, each with a sign that is drawn from its position. The sketch of a
  /// difference is the difference of the sketches, and is about as long as the tensor's norm.
  std::array<double, sketch_size> sketch{};

  /// Estimates the L2 norm of the difference between the two tensors, typically to within 10%.
  [[nodiscard]] double distance(const Fingerprint& other) const noexcept;
};

/// Throws BadValueError for the result of any other reducer.
Fingerprint fingerprint_of(const SummaryArray& summary);

}  // namespace tensortap
