#pragma once

#include <cstdint>
#include <vector>

#include "tensortap/dtype.h"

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

  // Shares of all values, were they multiplied by `scale` and cast to a floating-point `dtype`. A
  // bin that a limit cuts counts in proportion. NaN without any value. Both throw BadValueError for
  // any other dtype, or unless `scale` is finite and above 0.

  /// Those that are not zero, and would round to it.
  [[nodiscard]] double underflow(DType dtype, double scale = 1) const;
  /// Those that would exceed the largest finite value, infinities included.
  [[nodiscard]] double overflow(DType dtype, double scale = 1) const;
};

}  // namespace tensortap
