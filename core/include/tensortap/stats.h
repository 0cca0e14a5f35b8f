#pragma once

#include <cstdint>
#include <limits>

#include "tensortap/tensor_view.h"

namespace tensortap {

/// Statistics of a tensor. A complex value counts as its magnitude. Without a finite value,
/// `min`, `max`, `absmax`, `mean`, `std` and `rms` are NaN and `l2` is 0.
struct Stats {
  std::uint64_t count = 0;  ///< all values, finite or not
  std::uint64_t nan = 0;
  std::uint64_t posinf = 0;
  std::uint64_t neginf = 0;
  std::uint64_t zero = 0;
  // Over the finite values:
  double min = std::numeric_limits<double>::quiet_NaN();
  double max = std::numeric_limits<double>::quiet_NaN();
  double mean = std::numeric_limits<double>::quiet_NaN();
  double std = std::numeric_limits<double>::quiet_NaN();  ///< population

  [[nodiscard]] double absmax() const noexcept;
  [[nodiscard]] double rms() const noexcept;
  [[nodiscard]] double l2() const noexcept;

  /// Becomes the statistics of both sets of values together.
  void merge(const Stats& other) noexcept;
};
static_assert(sizeof(Stats) == 72, "these bytes are a statistics record's payload");

/// One vectorised pass over `tensor`, whatever its dtype and strides. Allocates nothing.
Stats compute_stats(const TensorView& tensor) noexcept;

}  // namespace tensortap
