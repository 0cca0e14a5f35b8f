// The mean magnitude, the smallest magnitude above zero and the kurtosis of the finite values.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/power_sums.h"
#include "reducers/axis_accumulator.h"
#include "tensortap/core/reducer.h"

namespace tensortap::detail {
namespace {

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

  /// From the means of the first four powers of (value - origin) / unit.
  void set_from_powers(const std::array<double, 4>& powers, double unit) noexcept {
    const auto [offset, squares, cubes, fourths] = powers;
    const double square = offset * offset;
    const double variance = squares - square;
    if (!(variance > 0)) return;
    const double spread = std::sqrt(variance);
    std = spread * unit;
    third = (cubes - (offset * ((3 * squares) - (2 * square)))) / (variance * spread);
    fourth = (fourths - (4 * offset * cubes) + (square * ((6 * squares) - (3 * square)))) /
             (variance * variance);
  }

  void merge(const Moments& other) noexcept;
};

void Moments::merge(const Moments& other) noexcept {
  if (other.count == 0) return;
  if (count == 0) {
    *this = other;
    return;
  }
  const double total = count + other.count;
  const double own_share = count / total;
  const double other_share = other.count / total;
  const double half_gap = (other.mean / 2) - (mean / 2);  // the whole one could overflow
  // Each side's moments move to the common mean, in a unit in which no power leaves the range.
  if (const double unit = std::max({std, other.std, std::abs(half_gap)}); unit > 0) {
    std::array<double, 3> central{};
    const auto add = [&](const Moments& side, double share, double offset) {
      const double spread = side.std / unit;
      const double second = spread * spread;
      const double side_third = side.third * second * spread;
      const double square = offset * offset;
      central[0] += share * (second + square);
      central[1] += share * (side_third + (offset * ((3 * second) + square)));
      central[2] += share * ((side.fourth * second * second) + (4 * offset * side_third) +
                             (square * ((6 * second) + square)));
    };
    const double gap = 2 * (half_gap / unit);
    add(*this, own_share, -gap * other_share);
    add(other, other_share, gap * own_share);
    set_from_powers({0, central[0], central[1], central[2]}, unit);
  }
  mean += (half_gap * other_share) + (half_gap * other_share);
  absmean += (other.absmean - absmean) * other_share;
  absmin = std::min(absmin, other.absmin);
  count = total;
}

struct MomentsMeasure {
  using Cell = Moments;
  static constexpr auto sums = ColumnSums::Set::for_moments;

  static Moments of_values(const ValueBlock& values, const Stats& stats, std::uint64_t weight) {
    if (finite_count(stats) == 0) return {};
    const PowerMeans means = power_means(values, stats);
    Moments moments{.count = static_cast<double>(finite_count(stats) * weight),
                    .mean = stats.mean,
                    .absmean = means.magnitude,
                    .absmin = means.least};
    moments.set_from_powers(means.powers, means.unit);
    return moments;
  }

  static Moments of_column(const ColumnSums& columns, std::size_t column) {
    const double count = columns.at(ColumnSums::count, column);
    const auto mean = [&](ColumnSums::Field field) { return columns.at(field, column) / count; };
    Moments moments{.count = count,
                    .mean = columns.at(ColumnSums::origin, column) + mean(ColumnSums::sum),
                    .absmean = mean(ColumnSums::magnitudes),
                    .absmin = columns.at(ColumnSums::least, column)};
    moments.set_from_powers({mean(ColumnSums::sum), mean(ColumnSums::squares),
                             mean(ColumnSums::cubes), mean(ColumnSums::fourths)},
                            1);
    return moments;
  }

  static void write(const Moments& moments, std::span<double> cell) {
    std::memcpy(cell.data(), &moments, sizeof moments);
  }
};

using MomentsCell = std::array<double, sizeof(Moments) / sizeof(double)>;

Moments moments_of_cell(std::span<const double> cell) noexcept {
  return {cell[0], cell[1], cell[2], cell[3], cell[4], cell[5], cell[6]};
}

void merge_moments_cells(std::span<double> into, std::span<const double> other) noexcept {
  Moments moments = moments_of_cell(into);
  moments.merge(moments_of_cell(other));
  MomentsMeasure::write(moments, into);
}

constexpr double undefined_moment = std::numeric_limits<double>::quiet_NaN();

double read_absmean(std::span<const double> cell) noexcept {
  const Moments moments = moments_of_cell(cell);
  return moments.count > 0 ? moments.absmean : undefined_moment;
}

double read_absmin(std::span<const double> cell) noexcept {
  const double least = moments_of_cell(cell).absmin;
  return std::isfinite(least) ? least : undefined_moment;
}

double read_kurtosis(std::span<const double> cell) noexcept {
  const Moments moments = moments_of_cell(cell);
  return moments.std > 0 ? moments.fourth - 3 : undefined_moment;
}

constexpr auto no_moments = std::bit_cast<MomentsCell>(Moments());
constexpr auto moment_statistics = std::to_array<Statistic>(
    {{"absmean", read_absmean}, {"absmin", read_absmin}, {"kurtosis", read_kurtosis}});

}  // namespace

constinit const Reducer moments_reducer{
    .kind = Kind{4},
    .name = "moments",
    .make_accumulator = make_accumulator_of<AxisAccumulator<MomentsMeasure>>,
    .empty_cell = no_moments,
    .merge = merge_moments_cells,
    .statistics = moment_statistics};

}  // namespace tensortap::detail
