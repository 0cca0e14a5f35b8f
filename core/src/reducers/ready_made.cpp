// Reducers for results that are worked out elsewhere. They only say how those merge.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensortap/core/reducer.h"

namespace tensortap::detail {
namespace {

double first_number(std::span<const double> cell) noexcept { return cell[0]; }
double first_over_second(std::span<const double> cell) noexcept { return cell[0] / cell[1]; }
double value_if_weighted(std::span<const double> cell) noexcept {
  return cell[1] == 0 ? std::numeric_limits<double>::quiet_NaN() : cell[0];
}

/// Minus infinity is the maximum of nothing.
bool maximum_is_broken(std::span<const double> cell) noexcept {
  return !(cell[0] < std::numeric_limits<double>::infinity());
}
bool mean_is_broken(std::span<const double> cell) noexcept {
  return cell[1] != 0 && !std::isfinite(cell[0]);
}
bool norm_is_broken(std::span<const double> cell) noexcept {
  return !std::isfinite(cell[0]) || !std::isfinite(cell[1]);
}

void keep_maximum(std::span<double> into, std::span<const double> other) noexcept {
  if (std::isnan(other[0]) || other[0] > into[0]) into[0] = other[0];
}

void mean_by_weight(std::span<double> into, std::span<const double> other) noexcept {
  if (other[1] == 0) return;
  const double weight = into[1] + other[1];
  into[0] = into[1] == 0 ? other[0] : ((into[0] * into[1]) + (other[0] * other[1])) / weight;
  into[1] = weight;
}

void join_norms(std::span<double> into, std::span<const double> other) noexcept {
  for (std::size_t i = 0; i < into.size(); ++i) {
    into[i] = std::isnan(into[i] + other[i]) ? into[i] + other[i] : std::hypot(into[i], other[i]);
  }
}

constexpr std::array no_maximum{-std::numeric_limits<double>::infinity()};
constexpr std::array two_zeros{0.0, 0.0};
constexpr std::array maximum_statistics{Statistic{"value", first_number}};
constexpr std::array weighted_mean_statistics{Statistic{"value", value_if_weighted}};
constexpr std::array norm_ratio_statistics{Statistic{"ratio", first_over_second}};

}  // namespace

constinit const Reducer maximum_reducer{.kind = Kind{6},
                                        .name = "maximum",
                                        .empty_cell = no_maximum,
                                        .merge = keep_maximum,
                                        .statistics = maximum_statistics,
                                        .has_nonfinite = maximum_is_broken};

constinit const Reducer weighted_mean_reducer{.kind = Kind{7},
                                              .name = "weighted_mean",
                                              .empty_cell = two_zeros,
                                              .merge = mean_by_weight,
                                              .statistics = weighted_mean_statistics,
                                              .has_nonfinite = mean_is_broken};

constinit const Reducer norm_ratio_reducer{.kind = Kind{8},
                                           .name = "norm_ratio",
                                           .empty_cell = two_zeros,
                                           .merge = join_norms,
                                           .statistics = norm_ratio_statistics,
                                           .has_nonfinite = norm_is_broken};

}  // namespace tensortap::detail
