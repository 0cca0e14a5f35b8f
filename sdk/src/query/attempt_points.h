#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "history/attempt_view.h"
#include "history/calls.h"
#include "history/fault_log.h"
#include "history/step_set.h"
#include "query/step_values.h"

namespace tensortap::detail {

/// The points of many names, read in one pass, by attempt and series and then by name.
using PointsByName = std::map<std::string, std::vector<Point>, std::less<>>;
using PointCache = std::map<std::pair<AttemptId, Series>, PointsByName>;

/// What is wanted of a step's records.
struct Reading {
  /// Tensors come first, and none is loaded. Otherwise stored statistics come first.
  bool numbers = false;
  unsigned stats_words = ~0U;  ///< a bit for each word of Stats that is needed

  /// An empty `stat` means numbers.
  static Reading of(std::string_view stat);
};

/// One attempt's statistics and numbers of one name and mode.
class AttemptPoints {
 public:
  /// Leaves out the steps in `taken_over`. What `cache` has is not read again.
  AttemptPoints(const std::filesystem::path& run, AttemptId id, const Selection& selection,
                const StepSet& taken_over, const PointCache* cache = nullptr);

  /// Gives each step `reduce(its calls)`, unless that is nothing. They are its stored statistics,
  /// or else its tensors. It may be called twice for a step. Throws DamageError.
  template <typename Value, typename Reduce>
  StepValues<Value> by_step(Reading reading, const Reduce& reduce) {
    const auto from_stats = [&](const StepValues<Value>& known) {
      return in_series<Value>(Series::stats, reading.stats_words, known, reduce);
    };
    StepValues<Value> first =
        reading.numbers ? from_tensors<Value>(reading, {}, reduce) : from_stats({});
    const bool complete = selection_.steps.first == selection_.steps.last && !first.steps.empty();
    if (complete || !reading.numbers) log_.check();
    if (complete) return first;
    StepValues<Value> second =
        reading.numbers ? from_stats(first) : from_tensors<Value>(reading, first, reduce);
    log_.check([&](Series series, const Fault& fault) {
      return (series == Series::stats) == reading.numbers && covers(first.steps, fault.steps);
    });
    return unite(std::move(first), std::move(second));
  }

  /// Whether `by_step` has met a tensor that is no number.
  [[nodiscard]] bool met_tensors() const noexcept { return met_tensors_; }

  /// Null if its record has just been removed.
  const std::string* attributes_of(const Point& point);

  /// Adds the steps that have a record of the selection's kind. A damaged record counts if it
  /// still tells its name and step.
  void add_steps(StepSet& steps);

 private:
  using Points = std::span<const Point>;

  template <typename Value, typename Reduce>
  StepValues<Value> in_series(Series series, unsigned words, const StepValues<Value>& known,
                              const Reduce& reduce) {
    const auto read_all = [&](const std::function<void(Points)>& visit) {
      read(series, words, visit, log_.faults_in(series));
    };
    return reduce_by_step<Value>(read_all, likely_steps(series), [&](Points points) {
      const std::int64_t step = points.front().step;
      return taken_over_.holds(step) || known.has(step) ? std::nullopt
                                                        : std::optional<Value>(reduce(points));
    });
  }

  /// Points cannot tell which of two series came first, so such steps are looked up one by one.
  template <typename Value, typename Reduce>
  StepValues<Value> from_tensors(Reading reading, const StepValues<Value>& known,
                                 const Reduce& reduce) {
    StepValues<Value> result;
    StepSet elsewhere;
    std::set<std::int64_t> to_look_up;
    for (const Series series : {Series::window, Series::tensors, Series::values}) {
      StepSet here;
      const auto reduce_here = [&](Points points) -> std::optional<Value> {
        const std::int64_t step = points.front().step;
        if (series != Series::values) here.add({step, step});
        const bool numbers = std::ranges::all_of(points, is_scalar);
        if (elsewhere.holds(step) || (!numbers && !reading.numbers)) {
          to_look_up.insert(step);
          return std::nullopt;
        }
        return numbers ? reduce(points) : reduce(without_loading(points));
      };
      result = unite(std::move(result), in_series<Value>(series, 1, known, reduce_here));
      elsewhere.add(here);
    }
    if (to_look_up.empty()) return result;

    StepValues<Value> looked_up;
    for (const std::int64_t step : to_look_up) {
      const std::vector<Point> points = look_up(step, reading);
      if (points.empty()) continue;
      if (const std::optional<Value> value = reduce(points)) looked_up.add(step, *value);
    }
    StepValues<Value> rest;
    for (std::size_t i = 0; i < result.steps.size(); ++i) {
      if (!to_look_up.contains(result.steps[i])) rest.add(result.steps[i], result.values[i]);
    }
    return unite(std::move(rest), std::move(looked_up));
  }

  static bool is_scalar(const Point& point) noexcept { return point.has(Row::scalar); }
  /// A tensor that is no number gets a `count` of 2, and no other statistic.
  std::vector<Point> without_loading(Points points);
  std::vector<Point> look_up(std::int64_t step, Reading reading);
  void read(Series series, unsigned words, const std::function<void(Points)>& visit,
            const FaultVisitor& on_fault);
  [[nodiscard]] const PointsByName* cached(Series series) const;
  /// A cheap upper bound for all but the open segment.
  std::size_t likely_steps(Series series);
  /// Whether `steps` has every wanted step of `range`, taking an open end for their own.
  [[nodiscard]] bool covers(std::span<const std::int64_t> steps, StepRange range) const;
  AttemptView& view();

  const std::filesystem::path& run_;
  AttemptId id_;
  Selection selection_;
  const StepSet& taken_over_;
  const PointCache* cache_;
  std::optional<AttemptView> view_;
  FaultLog log_;
  std::map<std::uint32_t, std::string> attributes_{{0, ""}};
  bool met_tensors_ = false;
};

}  // namespace tensortap::detail
