#pragma once

#include <cstdint>
#include <vector>

namespace tensortap {

/// Counts of a tensor's values in fixed, signed, logarithmic bins.
struct Histogram {
  /// Ascending and one longer than `counts`; both are empty without a finite value. A bin holds
  /// its lower edge. Zero has a bin to itself, and a run of empty bins is one wide bin.
  std::vector<double> edges;
  std::vector<std::uint64_t> counts;
  std::uint64_t nan = 0;
  std::uint64_t posinf = 0;
  std::uint64_t neginf = 0;

  /// The `q` quantile of the finite values, to within its bin; NaN without any. Throws
  /// BadValueError unless 0 <= q <= 1.
  [[nodiscard]] double quantile(double q) const;
};

}  // namespace tensortap
