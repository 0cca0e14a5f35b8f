// Stats of a whole tensor, and for each index of some of its dimensions.

#include <algorithm>
#include <array>

#include "tensortap/core/reducer.h"

namespace tensortap::detail {
namespace {

using StatsCell = std::array<double, 9>;

constexpr StatsCell cell_of(const Stats& stats) {
  const auto number = [](std::uint64_t count) { return static_cast<double>(count); };
  return {number(stats.count),
          number(stats.nan),
          number(stats.posinf),
          number(stats.neginf),
          number(stats.zero),
          stats.min,
          stats.max,
          stats.mean,
          stats.std};
}

void merge_stats_cells(std::span<double> into, std::span<const double> other) noexcept {
  Stats stats = stats_of_cell(into);
  stats.merge(stats_of_cell(other));
  std::ranges::copy(cell_of(stats), into.begin());
}

template <std::size_t Column>
double stored_stat(std::span<const double> cell) noexcept {
  return cell[Column];
}

template <auto Method>
double derived_stat(std::span<const double> cell) noexcept {
  return (stats_of_cell(cell).*Method)();
}

constexpr StatsCell no_stats = cell_of({});
constexpr auto axis_statistics = std::to_array<Statistic>({
    {"rms", derived_stat<&Stats::rms>},
    {"count", stored_stat<0>},
    {"nan", stored_stat<1>},
    {"posinf", stored_stat<2>},
    {"neginf", stored_stat<3>},
    {"zero", stored_stat<4>},
    {"min", stored_stat<5>},
    {"max", stored_stat<6>},
    {"absmax", derived_stat<&Stats::absmax>},
    {"mean", stored_stat<7>},
    {"std", stored_stat<8>},
    {"l2", derived_stat<&Stats::l2>},
});

}  // namespace

Stats stats_of_cell(std::span<const double> cell) noexcept {
  const auto count = [&](std::size_t column) { return count_in_cell(cell[column]); };
  return {count(0), count(1), count(2), count(3), count(4), cell[5], cell[6], cell[7], cell[8]};
}

constinit const Reducer stats_reducer{.kind = Kind::stats, .name = "stats"};
constinit const Reducer histogram_reducer{.kind = Kind::histogram, .name = "histogram"};

constinit const Reducer axis_stats_reducer{.kind = Kind{3},
                                           .name = "axis_stats",
                                           .empty_cell = no_stats,
                                           .merge = merge_stats_cells,
                                           .statistics = axis_statistics};

}  // namespace tensortap::detail
