#include "tensortap/sdk/curves.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "history/name_history.h"
#include "history/name_tally.h"
#include "history/points.h"
#include "query/series.h"
#include "tensortap/core/call_record.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/core/tensor_role.h"

namespace tensortap::detail {
namespace {

/// Whether a record is a curve by itself, to someone who names no statistic and a wide pattern.
bool is_number_or_small_vector(std::string_view name, Series series,
                               std::span<const std::int64_t> shape) {
  constexpr std::uint64_t most_elements = 4096;
  const std::uint64_t elements = TensorView{.shape = shape}.element_count();
  const TensorRole role = role_of(name);
  const bool logged = is_logged(role.family) || !role.prefix.empty();
  return elements == 1 || (series == Series::tensors && logged && is_vector(name, shape) &&
                           elements <= most_elements);
}

/// Judges each name by its first step. Most names share that, so it takes few scans.
void keep_numbers(AttemptView& view, Series series, Selection selection,
                  std::vector<NameTally>& tallies) {
  std::set<std::int64_t> first_steps;
  for (const NameTally& tally : tallies) first_steps.insert(tally.steps.first);
  std::unordered_set<std::string> kept;
  const auto judge = [&](const SegmentPtr& segment, const Row& row, std::uint64_t) {
    const std::string_view name = segment->texts().text(row.name).value_or("");
    if (is_number_or_small_vector(name, series, *segment->texts().shape(row.shape))) {
      kept.emplace(name);
    }
  };
  for (const std::int64_t step : first_steps) {
    selection.steps = {step, step};
    view.scan(series, selection, {.row = judge});
  }
  std::erase_if(tallies, [&](const NameTally& tally) { return !kept.contains(tally.name); });
}

/// Nothing for a series with damage, where each name must find out what that means for it.
PointCache read_batch(const History& history, const Selection& selection, unsigned stats_words,
                      std::span<const CurveName> batch) {
  PointCache cache;
  std::unordered_set<std::string_view> names;
  for (const CurveName& each : batch) names.insert(each.name);
  for (const AttemptId id : history.attempts()) {
    AttemptView view(history.run(), id);
    for (const Series series : {Series::stats, Series::values, Series::tensors, Series::window}) {
      PointsByName by_name;
      std::unordered_map<std::uint32_t, std::vector<Point>*> by_id;
      bool damaged = false;
      const auto keep = [&](const PointBatch& found) {
        std::vector<Point>*& points = by_id[found.name_id];
        if (points == nullptr) points = &by_name[std::string(found.name)];
        points->insert(points->end(), found.points.begin(), found.points.end());
      };
      read_points(
          view, series, selection, series == Series::stats ? stats_words : 1, keep,
          [&](const Fault&) { damaged = true; },
          [&](std::string_view name) { return names.contains(name); });
      if (!damaged) cache[{id, series}] = std::move(by_name);
    }
  }
  return cache;
}

std::vector<Curve> curves_of(NameHistory& history, const CurveName& name,
                             std::span<const std::string> stats) {
  const bool several = std::ranges::count_if(stats, is_stat_field) > 1;
  const StepValues<Stats> all = several ? history.stats() : StepValues<Stats>();
  std::vector<Curve> curves;
  for (const std::string& stat : stats) {
    if (stat.empty() && !name.may_be_vector) {
      StepValues<double> numbers = history.numbers();
      curves.push_back({std::move(numbers.steps), std::move(numbers.values)});
    } else if (is_stat_field(stat) && !all.steps.empty()) {
      Curve& curve = curves.emplace_back(Curve{all.steps, std::vector<double>(all.steps.size())});
      std::ranges::transform(all.values, curve.values.begin(), stat_field(stat).read);
    } else {
      curves.push_back(read_series(history, stat));
    }
  }
  return curves;
}

/// `names` have one mode and rank, which are the query's.
void read_alike(const Reader& reader, std::string_view pattern, std::span<const std::string> stats,
                const Query& query, std::span<const CurveName> names,
                std::vector<NamedCurves>& found) {
  constexpr std::uint64_t records_at_once = std::uint64_t{1} << 20U;
  const auto whole =
      query.rank == all_ranks ? std::optional(Incomplete::fails_if_lost) : std::nullopt;
  const unsigned words = stats.size() == 1 && !whole ? Reading::of(stats[0]).stats_words : ~0U;
  History history(reader, query, pattern);
  Selection selection = select_names(pattern, query);
  selection.steps = steps_of(query);
  while (!names.empty()) {
    std::size_t count = 1;
    for (std::uint64_t records = names[0].records; count < names.size(); ++count) {
      records += names[count].records;
      if (records > records_at_once) break;
    }
    const PointCache cache =
        count > 1 ? read_batch(history, selection, words, names.first(count)) : PointCache();
    for (const CurveName& name : names.first(count)) {
      Selection of_name = selection;
      of_name.name = name.name;
      NameHistory records(history, of_name, whole, &cache);
      std::vector<Curve> curves = curves_of(records, name, stats);
      if (std::ranges::all_of(curves, [](const Curve& curve) { return curve.steps.empty(); }))
        continue;
      found.push_back({name.name, std::move(curves)});
    }
    names = names.subspan(count);
  }
}

}  // namespace

std::vector<CurveName> curve_names(const Reader& reader, std::string_view pattern,
                                   std::span<const std::string> stats, const Query& query) {
  const std::vector<Kind> kinds = kinds_with(stats);
  const bool numbers = std::ranges::all_of(stats, &std::string::empty);
  const Selection selection{.pattern = pattern, .mode = query.mode};
  std::vector<CurveName> names;
  std::unordered_map<std::string, std::size_t> places;
  const auto add = [&](int rank, Series series, const NameTally& tally) {
    const auto [place, is_new] = places.try_emplace(tally.name, names.size());
    const CurveName fresh{tally.name, tally.mode, rank, tally.steps.first};
    if (is_new) names.push_back(fresh);
    CurveName& name = names[place->second];
    if (name.rank == rank && mode_precedes(tally.mode, name.mode)) name = fresh;
    if (name.rank != rank || name.mode != tally.mode) return;
    name.records += tally.records;
    if (series != Series::summaries && (!numbers || series != Series::tensors)) return;
    name.may_be_vector = true;
    name.first_step = tally.steps.first;
  };
  for (const AttemptId id : RunView(reader.path()).attempts(query)) {
    AttemptView view(reader.path(), id);
    for (const Series series : every_series) {
      if (std::ranges::none_of(kinds, [&](Kind kind) { return holds_kind(series, kind); }))
        continue;
      std::vector<NameTally> tallies = tally_names(view, series, selection);
      std::erase_if(tallies, [&](const NameTally& tally) {
        return is_call_record(tally.name) || std::ranges::count(kinds, tally.kind) == 0;
      });
      if (numbers && series != Series::values && series != Series::summaries) {
        keep_numbers(view, series, selection, tallies);
      }
      for (const NameTally& tally : tallies) {
        add(query.rank == all_ranks ? all_ranks : id.rank, series, tally);
      }
    }
  }
  return names;
}

std::vector<NamedCurves> read_curves(const Reader& reader, std::string_view pattern,
                                     std::span<const std::string> stats, const Query& query) {
  std::map<std::pair<int, std::string>, std::vector<CurveName>> alike;
  for (CurveName& name : curve_names(reader, pattern, stats, query)) {
    alike[{name.rank, name.mode}].push_back(std::move(name));
  }
  std::vector<NamedCurves> found;
  for (const auto& [where, names] : alike) {
    Query narrowed = query;
    narrowed.rank = where.first;
    narrowed.mode = where.second;
    narrowed.kind.reset();
    read_alike(reader, pattern, stats, narrowed, names, found);
  }
  std::ranges::sort(found, {}, &NamedCurves::name);
  return found;
}

}  // namespace tensortap::detail
