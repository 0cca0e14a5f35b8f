#pragma once

#include <cmath>
#include <limits>

namespace tensortap::detail {

/// Of some finite values.
struct Moments {
  double count = 0;
  double mean = 0;
  double std = 0;
  // Central moments in units of `std`, so that they stay in range however large the values are.
  double third = 0;
  double fourth = 0;
  double absmean = 0;
  double absmin = std::numeric_limits<double>::infinity();  ///< above zero

  /// Takes the central moments of the values divided by `unit`.
  void set_central(double second_moment, double third_moment, double fourth_moment,
                   double unit) noexcept {
    if (!(second_moment > 0)) return;
    const double spread = std::sqrt(second_moment);
    std = spread * unit;
    third = third_moment / (second_moment * spread);
    fourth = fourth_moment / (second_moment * second_moment);
  }

  void merge(const Moments& other) noexcept;
};

}  // namespace tensortap::detail
