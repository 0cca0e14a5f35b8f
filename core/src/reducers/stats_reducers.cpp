// Stats of a whole tensor, and for each index of some of its dimensions.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "reducers/axis_accumulator.h"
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

class StatsAccumulator final : public Accumulator {
 public:
  void begin(const Pass& /*pass*/, const ReduceJob& /*job*/) override { stats_ = {}; }
  void add(Block& block) override { stats_.merge(repeated(block.stats(), block.weight)); }
  void merge(Accumulator& later) override {
    stats_.merge(static_cast<StatsAccumulator&>(later).stats_);
  }
  void finish(std::vector<std::byte>& payload) override {
    payload.resize(sizeof stats_);
    std::memcpy(payload.data(), &stats_, sizeof stats_);
  }

 private:
  alignas(64) Stats stats_;  // other threads are writing to the neighbours in memory
};

struct StatsMeasure {
  using Cell = Stats;
  static constexpr auto sums = ColumnSums::Set::for_stats;

  static Stats of_values(const ValueBlock& /*values*/, const Stats& stats, std::uint64_t weight) {
    return repeated(stats, weight);
  }

  static Stats of_column(const ColumnSums& columns, std::size_t column) {
    const auto get = [&](ColumnSums::Field field) { return columns.at(field, column); };
    const double share = 1 / get(ColumnSums::count);
    const double offset = get(ColumnSums::sum) / get(ColumnSums::count);
    const double variance = (get(ColumnSums::squares) * share) - (offset * offset);
    Stats stats{.count = count_in_cell(get(ColumnSums::count)),
                .zero = count_in_cell(get(ColumnSums::zeros)),
                .min = get(ColumnSums::low) + 0.0,  // -0 becomes 0
                .max = get(ColumnSums::high) + 0.0};
    stats.mean = std::clamp(get(ColumnSums::origin) + offset, stats.min, stats.max);
    stats.std = std::min(std::sqrt(std::max(variance, 0.0)), stats.absmax());
    return stats;
  }

  static void write(const Stats& stats, std::span<double> cell) {
    std::ranges::copy(cell_of(stats), cell.begin());
  }
};

template <std::size_t Column>
double stored_stat(std::span<const double> cell) noexcept {
  return cell[Column];
}

template <auto Method>
double derived_stat(std::span<const double> cell) noexcept {
  return (stats_of_cell(cell).*Method)();
}

bool counts_nonfinite(std::span<const double> cell) noexcept {
  const Stats stats = stats_of_cell(cell);
  return finite_count(stats) != stats.count;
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

constinit const Reducer stats_reducer{.kind = Kind::stats,
                                      .name = "stats",
                                      .make_accumulator = make_accumulator_of<StatsAccumulator>};

constinit const Reducer axis_stats_reducer{
    .kind = Kind{3},
    .name = "axis_stats",
    .make_accumulator = make_accumulator_of<AxisAccumulator<StatsMeasure>>,
    .empty_cell = no_stats,
    .merge = merge_stats_cells,
    .statistics = axis_statistics,
    .has_nonfinite = counts_nonfinite};

}  // namespace tensortap::detail
