#include <cmath>

#include "overview/buckets.h"
#include "query/curves.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/sdk/overview.h"
#include "tensortap/storage/extremes.h"

namespace tensortap::detail {
namespace {

/// Calls `visit(begin, end)` with the places of each bucket's steps.
template <typename Visit>
void for_each_bucket(std::span<const std::int64_t> steps, std::size_t buckets, Visit visit) {
  if (steps.empty()) return;
  const unsigned shift = shift_for({steps.front(), steps.back()}, buckets);
  for (std::size_t begin = 0, end = 0; begin < steps.size(); begin = end) {
    while (end < steps.size() && steps[end] >> shift == steps[begin] >> shift) ++end;
    visit(begin, end);
  }
}

template <typename Value, typename Read>
Curve keep_extremes(std::span<const std::int64_t> steps, const std::vector<Value>& values,
                    std::size_t buckets, Read read) {
  Curve curve;
  const auto keep = [&](std::size_t place) {
    if (!curve.steps.empty() && curve.steps.back() >= steps[place]) return;
    curve.steps.push_back(steps[place]);
    curve.values.push_back(read(values[place]));
  };
  for_each_bucket(steps, buckets, [&](std::size_t begin, std::size_t end) {
    // A bucket with no finite value keeps its first, which breaks the line there.
    std::size_t lowest = begin;
    std::size_t highest = begin;
    double low = HUGE_VAL;
    double high = -HUGE_VAL;
    for (std::size_t place = begin; place < end; ++place) {
      const double value = read(values[place]);
      if (!std::isfinite(value)) continue;
      if (value < low) std::tie(low, lowest) = std::pair(value, place);
      if (value > high) std::tie(high, highest) = std::pair(value, place);
    }
    if (begin == 0) keep(begin);
    keep(std::min(lowest, highest));
    keep(std::max(lowest, highest));
    if (end == steps.size()) keep(end - 1);
  });
  return curve;
}

template <typename Value>
Outline with_marks(std::span<const std::int64_t> steps, const std::vector<Value>& values,
                   std::size_t buckets) {
  Outline outline;
  for_each_bucket(steps, buckets, [&](std::size_t begin, std::size_t end) {
    std::uint8_t marks = 0;
    for (std::size_t place = begin; place < end; ++place) {
      if (marks == 0 && marks_of(values[place]) != 0) outline.marked_steps.push_back(steps[place]);
      marks |= marks_of(values[place]);
    }
    if (marks != 0) outline.marks.push_back(marks);
  });
  return outline;
}

/// Reader::series, except that a step which lacks a shard is a hole in the picture.
Curve numbers_to_draw(const Reader& reader, std::string_view name, const Query& query) {
  if (query.rank != all_ranks) return reader.series(name, {}, query);
  static constexpr std::array<std::optional<Kind>, 1> kinds{Kind::tensor};
  const RunView run(reader.path());
  Curve curve;
  run.resolve(name, query, kinds, [&](RunView::Ranks ranks, std::string_view mode) {
    const Selection selection{
        .name = name, .mode = mode, .call = query.call, .steps = steps_of(query)};
    curve = read_whole_curve(run, ranks, selection, {}, Incomplete::is_left_out);
    return !curve.steps.empty();
  });
  return curve;
}

}  // namespace

Outline outline(const Reader& reader, std::string_view name, std::span<const std::string> stats,
                const Query& query, std::size_t buckets) {
  if (stats.empty()) {
    const Curve all = numbers_to_draw(reader, name, query);
    Outline result = with_marks(all.steps, all.values, buckets);
    result.curves = {keep_extremes(all.steps, all.values, buckets, std::identity{})};
    return result;
  }
  static constexpr std::array<std::optional<Kind>, 2> kinds{Kind::stats, Kind::tensor};
  const RunView run(reader.path());
  StepValues<Stats> all;
  run.resolve(name, query, kinds, [&](RunView::Ranks ranks, std::string_view mode) {
    all = read_stats_curve(
        run, ranks, {.name = name, .mode = mode, .call = query.call, .steps = steps_of(query)},
        query.rank == all_ranks);
    return !all.steps.empty();
  });
  Outline result = with_marks(all.steps, all.values, buckets);
  for (const std::string& stat : stats) {
    result.curves.push_back(keep_extremes(all.steps, all.values, buckets, stat_field(stat).read));
  }
  return result;
}

}  // namespace tensortap::detail
