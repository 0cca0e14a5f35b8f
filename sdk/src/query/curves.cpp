#include "query/curves.h"

#include "history/findings.h"
#include "history/name_tally.h"
#include "history/step_lookup.h"
#include "query/step_values.h"
#include "tensortap/core/stat_field.h"

namespace tensortap::detail {
namespace {

using Points = std::span<const Point>;

constexpr unsigned word(std::size_t offset) { return 1U << (offset / sizeof(std::uint64_t)); }
constexpr unsigned value_word = 1;

/// The words of Stats that `stat` depends on, also when it is merged.
unsigned words_for(std::string_view stat) {
  constexpr unsigned counts = word(offsetof(Stats, count)) | word(offsetof(Stats, nan)) |
                              word(offsetof(Stats, posinf)) | word(offsetof(Stats, neginf));
  constexpr unsigned extremes = word(offsetof(Stats, min)) | word(offsetof(Stats, max));
  constexpr unsigned moments = word(offsetof(Stats, mean)) | word(offsetof(Stats, std));
  if (stat == "zero") return counts | word(offsetof(Stats, zero));
  if (stat == "min" || stat == "max" || stat == "absmax") return counts | extremes;
  if (stat == "count" || stat == "nan" || stat == "posinf" || stat == "neginf") return counts;
  // Merging scales the moments by the extremes, and keeps the mean between them.
  return counts | extremes | moments;
}

template <typename Value>
Value keep_first(const Value& first, const Value& /*second*/) {
  return first;
}

Selection at_step(Selection selection, std::int64_t step) {
  selection.steps = {step, step};
  return selection;
}

/// Whether `steps` has every step of `range`, taking an open end for their own.
bool covers(std::span<const std::int64_t> steps, StepRange range) {
  const auto first = std::ranges::lower_bound(steps, range.first);
  if (first == steps.end() || *first != range.first) return false;
  if (range.last == StepRange{}.last) range.last = steps.back();
  const auto count = std::ranges::upper_bound(steps, range.last) - first;
  return static_cast<std::uint64_t>(count - 1) ==
         static_cast<std::uint64_t>(range.last) - static_cast<std::uint64_t>(range.first);
}

/// The steps that have a record in `series`, and whether one of them is a single number.
StepValues<std::uint8_t> steps_in(AttemptView& view, Series series, const Selection& selection,
                                  Findings& findings) {
  const PointSource source{view, series, selection, 0, findings.faults_in(series)};
  return reduce_by_step<std::uint8_t>(source, [&](Points points) -> std::uint8_t {
    findings.found_in(series);
    return std::ranges::any_of(points, [](const Point& p) { return p.has(Row::scalar); }) ? 1 : 0;
  });
}

StepValues<std::uint8_t> bulk_steps(AttemptView& view, const Selection& selection,
                                    Findings& findings) {
  return unite(steps_in(view, Series::tensors, selection, findings),
               steps_in(view, Series::window, selection, findings),
               [](std::uint8_t a, std::uint8_t b) { return std::max(a, b); });
}

/// What `load` gives for one-element records, in one attempt.
StepValues<double> numbers_in(AttemptView& view, const Selection& selection) {
  Findings findings;
  const auto bulk = bulk_steps(view, selection, findings);
  // Rare steps at which other series have a say are looked up one by one.
  std::vector<std::int64_t> contested;
  for (std::size_t i = 0; i < bulk.steps.size(); ++i) {
    if (bulk.values[i] != 0) contested.push_back(bulk.steps[i]);
  }
  const PointSource source{view, Series::values, selection, value_word,
                           findings.faults_in(Series::values)};
  auto numbers = reduce_by_step<double>(source, [&](Points points) -> std::optional<double> {
    findings.found_in(Series::values);
    const Point* latest = &points.front();
    for (const Point& point : points) {
      if (point.call() >= latest->call()) latest = &point;
    }
    if (bulk.has(latest->step)) {
      contested.push_back(latest->step);
      return std::nullopt;
    }
    return latest->has(Row::scalar) ? std::optional(latest->value()) : std::nullopt;
  });
  findings.check();

  std::ranges::sort(contested);
  StepValues<double> looked_up;
  for (const std::int64_t step : contested) {
    if (looked_up.has(step)) continue;
    const auto latest = find_latest(view, at_step(selection, step));
    if (latest && latest->row.has(Row::scalar)) looked_up.add(step, latest->row.slice().value);
  }
  return unite(std::move(numbers), std::move(looked_up), keep_first<double>);
}

/// `project(what stats gives)` for each step, in one attempt.
template <typename Value, typename Project>
StepValues<Value> stats_in(AttemptView& view, const Selection& selection, unsigned words,
                           Project project) {
  Findings findings;
  const PointSource stored{view, Series::stats, selection, words,
                           findings.faults_in(Series::stats)};
  auto result = reduce_by_step<Value>(stored, [&](Points points) {
    Stats total = points.front().stats();
    for (const Point& point : points.subspan(1)) total.merge(point.stats());
    return project(total);
  });
  if (!result.steps.empty()) findings.found_in(Series::stats);
  findings.check();

  const auto bulk = bulk_steps(view, selection, findings);
  std::vector<std::int64_t> to_compute = bulk.steps;
  const PointSource values{view, Series::values, selection, value_word,
                           findings.faults_in(Series::values)};
  auto of_numbers = reduce_by_step<Value>(values, [&](Points points) -> std::optional<Value> {
    findings.found_in(Series::values);
    std::optional<Stats> total;
    for (const Point& point : points) {
      if (!point.has(Row::scalar) || bulk.has(point.step)) {
        to_compute.push_back(point.step);
        return std::nullopt;
      }
      const double value = point.value();
      merge_into(total, compute_stats({.data = &value, .dtype = DType::float64}));
    }
    return project(total.value_or(Stats{}));
  });
  findings.check([&](const Fault& fault) {
    return covers(result.steps, fault.steps.within(selection.steps));
  });

  std::ranges::sort(to_compute);
  StepValues<Value> computed;
  for (const std::int64_t step : to_compute) {
    if (result.has(step) || computed.has(step)) continue;
    if (const auto stats = find_stats(view, at_step(selection, step))) {
      computed.add(step, project(*stats));
    }
  }
  result = unite(std::move(result), std::move(of_numbers), keep_first<Value>);
  return unite(std::move(result), std::move(computed), keep_first<Value>);
}

/// The lowest step at which the attempt has the name, whatever the kind or the call.
std::optional<std::int64_t> first_step(AttemptView& view, const Selection& selection,
                                       bool of_stats) {
  StepRange steps = StepRange::none();
  for (const Series series : every_series) {
    if (series == Series::histograms || (series == Series::stats && !of_stats)) continue;
    for (const NameTally& tally :
         tally_names(view, series, {.name = selection.name, .mode = selection.mode})) {
      steps.include(tally.steps);
    }
  }
  return steps.empty() ? std::nullopt : std::optional(steps.first);
}

/// One rank's history: each attempt up to where a later one took up the name.
template <typename Value, typename Read>
StepValues<Value> history(const RunView& run, std::span<const AttemptId> latest_first,
                          Selection selection, bool of_stats, Read read) {
  StepValues<Value> result;
  for (const AttemptId id : latest_first) {
    AttemptView view(run.path(), id);
    result = unite(std::move(result), read(view, selection), keep_first<Value>);
    if (id == latest_first.back()) break;
    if (const auto first = first_step(view, selection, of_stats)) {
      if (*first <= selection.steps.first) break;
      selection.steps.last = std::min(selection.steps.last, *first - 1);
    }
  }
  return result;
}

std::vector<Stint> stints_of(const RunView& run, RunView::Ranks ranks, const Selection& selection,
                             bool of_stats) {
  return find_stints(run, ranks, selection.steps,
                     [&](AttemptView& view) { return first_step(view, selection, of_stats); });
}

Curve as_curve(StepValues<double> values) {
  return {std::move(values.steps), std::move(values.values)};
}

}  // namespace

StepValues<Stats> read_stats_curve(const RunView& run, RunView::Ranks ranks,
                                   const Selection& selection, bool whole) {
  if (ranks.empty()) return {};
  if (whole) {
    return whole_stats(run, stints_of(run, ranks, selection, true), selection,
                       Incomplete::is_left_out);
  }
  const auto read = [&](AttemptView& view, const Selection& wanted) {
    return stats_in<Stats>(view, wanted, ~0U, [](const Stats& stats) { return stats; });
  };
  return history<Stats>(run, ranks[0], selection, true, read);
}

Curve read_curve(const RunView& run, RunView::Ranks ranks, const Selection& selection,
                 std::string_view stat) {
  if (ranks.empty()) return {};
  if (stat.empty()) return as_curve(history<double>(run, ranks[0], selection, false, numbers_in));
  const auto read = [&](AttemptView& view, const Selection& wanted) {
    return stats_in<double>(view, wanted, words_for(stat), stat_field(stat).read);
  };
  return as_curve(history<double>(run, ranks[0], selection, true, read));
}

Curve read_whole_curve(const RunView& run, RunView::Ranks ranks, const Selection& selection,
                       std::string_view stat, Incomplete incomplete) {
  const std::vector<Stint> stints = stints_of(run, ranks, selection, !stat.empty());
  if (stat.empty()) return as_curve(whole_numbers(run, stints, selection, incomplete));
  StepValues<Stats> merged = whole_stats(run, stints, selection, incomplete);
  Curve curve{std::move(merged.steps), {}};
  std::ranges::transform(merged.values, std::back_inserter(curve.values), stat_field(stat).read);
  return curve;
}

std::vector<std::int64_t> read_steps(const RunView& run, RunView::Ranks ranks,
                                     const Selection& selection, std::optional<Kind> kind) {
  std::vector<std::int64_t> steps;
  const auto add = [&](std::int64_t step) {
    if (steps.empty() || steps.back() != step) steps.push_back(step);
  };
  const auto add_damaged = [&](const Fault& fault) {
    if (fault.name) add(fault.steps.first);
  };
  for (const auto& attempts : ranks) {
    for (const AttemptId id : attempts) {
      AttemptView view(run.path(), id);
      for (const Series series : series_of(kind)) {
        PointSource{view, series, selection, 0, add_damaged}.read([&](Points points) {
          for (const Point& point : points) add(point.step);
        });
      }
    }
    if (!std::ranges::is_sorted(steps)) std::ranges::stable_sort(steps);
    steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  }
  return steps;
}

}  // namespace tensortap::detail
