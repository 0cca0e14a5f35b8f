#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

#include "overview/buckets.h"
#include "query/series.h"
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

/// Only a curve of numbers has an outline.
Curve numbers_to_draw(NameHistory& history, std::string_view stat) {
  Curve curve = read_series(history, stat);
  return curve.shape.empty() ? curve : Curve();
}

}  // namespace

Outline outline(const Reader& reader, std::string_view name, std::span<const std::string> stats,
                const Query& query, std::size_t buckets) {
  static const std::string numbers;
  if (stats.empty()) stats = {&numbers, 1};
  Outline result{.curves = std::vector<Curve>(stats.size())};
  const auto draw = [&](NameHistory& history) {
    const bool plain = std::ranges::any_of(stats, is_stat_field);
    const StepValues<Stats> all = plain ? history.stats() : StepValues<Stats>();
    result = with_marks(all.steps, all.values, buckets);
    for (const std::string& stat : stats) {
      if (is_stat_field(stat) && !all.steps.empty()) {
        result.curves.push_back(
            keep_extremes(all.steps, all.values, buckets, stat_field(stat).read));
        continue;
      }
      const Curve curve = numbers_to_draw(history, stat);
      if (result.curves.empty() && all.steps.empty())
        result = with_marks(curve.steps, curve.values, buckets);
      result.curves.push_back(keep_extremes(curve.steps, curve.values, buckets, std::identity{}));
    }
    result.problem = history.problem();
    return std::ranges::any_of(result.curves,
                               [](const Curve& curve) { return !curve.steps.empty(); });
  };
  ask_history(RunView(reader.path()), name, query, kinds_with(stats), Incomplete::is_left_out,
              draw);
  return result;
}

}  // namespace tensortap::detail
