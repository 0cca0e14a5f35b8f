#include "tensortap/reader.h"

#include <fmt/format.h>

#include <set>

#include "history/name_tally.h"
#include "history/run_view.h"
#include "history/step_lookup.h"
#include "query/curves.h"
#include "query/record_loading.h"
#include "ranks/whole_step.h"
#include "tensortap/core/stat_field.h"

namespace tensortap {
namespace fs = std::filesystem;
namespace {

using detail::AttemptId;
using detail::AttemptView;
using detail::RunView;
using detail::Selection;
using Kinds = std::span<const std::optional<Kind>>;

constexpr std::array<std::optional<Kind>, 1> tensor_kinds{Kind::tensor};
constexpr std::array<std::optional<Kind>, 2> stats_kinds{Kind::stats, Kind::tensor};
constexpr std::array<std::optional<Kind>, 2> histogram_kinds{Kind::histogram, Kind::tensor};

fs::path find_run(const fs::path& path) {
  if (path.empty()) throw NoRunError("the path of the run is empty. Name the run's folder.");
  std::error_code error;
  fs::path run = fs::canonical(path, error);
  if (error) run = fs::absolute(path);
  if (path.filename().native().find("tfevents") != std::string::npos &&
      fs::is_regular_file(run, error)) {
    for (fs::path folder = run.parent_path(); folder.has_filename();
         folder = folder.parent_path()) {
      if (!detail::holds_run(folder)) continue;
      run = std::move(folder);
      break;
    }
  }
  detail::check_run(run);
  return run;
}

/// Returns `ask(the step as all ranks hold it)`, which is empty if there is nothing.
template <typename Ask>
auto ask_all_ranks(const RunView& run, std::string_view name, std::int64_t step, const Query& query,
                   Kinds kinds, const Ask& ask) {
  std::invoke_result_t<Ask, const detail::WholeStep&> answer;
  run.resolve(name, query, kinds, [&](RunView::Ranks ranks, std::string_view mode) {
    const Selection selection{
        .name = name, .mode = mode, .call = query.call, .steps = {step, step}};
    answer = std::invoke(ask, detail::WholeStep(run, ranks, selection, kinds));
    return answer.has_value();
  });
  return answer;
}

std::optional<Record> load_highest_call(const detail::WholeStep& whole) {
  const std::vector<std::uint32_t> calls = whole.calls();
  return calls.empty() ? std::nullopt : whole.load(calls.back());
}

std::optional<std::vector<Record>> load_each_call(const detail::WholeStep& whole) {
  std::vector<Record> records;
  for (const std::uint32_t call : whole.calls()) {
    if (auto record = whole.load(call)) records.push_back(std::move(*record));
  }
  return records.empty() ? std::nullopt : std::optional(std::move(records));
}

enum class Attempts : std::uint8_t { latest, all };

/// Calls `ask`, which says whether it found anything, on each rank's attempts from the latest back.
void ask_at_step(const RunView& run, std::string_view name, std::int64_t step, const Query& query,
                 Kinds kinds, Attempts attempts,
                 const std::function<bool(AttemptView&, const Selection&)>& ask) {
  run.resolve(name, query, kinds, [&](RunView::Ranks ranks, std::string_view mode) {
    const Selection selection{
        .name = name, .mode = mode, .call = query.call, .steps = {step, step}};
    bool found = false;
    for (const auto& of_rank : ranks) {
      for (const AttemptId id : of_rank) {
        AttemptView view(run.path(), id);
        if (!ask(view, selection)) continue;
        found = true;
        if (attempts == Attempts::latest) break;
      }
    }
    return found;
  });
}

std::vector<std::string> list_texts(const RunView& run, std::string_view pattern,
                                    const Query& query, std::string detail::NameTally::* text) {
  std::set<std::string> texts;
  for (const AttemptId id : run.attempts(query)) {
    AttemptView view(run.path(), id);
    for (const detail::Series series : detail::series_of(query.kind)) {
      for (auto& tally : detail::tally_names(view, series, detail::select_names(pattern, query))) {
        texts.insert(std::move(tally.*text));
      }
    }
  }
  return {texts.begin(), texts.end()};
}

}  // namespace

Reader::Reader(const fs::path& path) : run_(std::make_shared<RunView>(find_run(path))) {}

const fs::path& Reader::path() const noexcept { return run_->path(); }

std::vector<std::string> Reader::names(std::string_view pattern, const Query& query) const {
  return list_texts(*run_, pattern, query, &detail::NameTally::name);
}

std::vector<std::string> Reader::modes() const {
  return list_texts(*run_, "*", {}, &detail::NameTally::mode);
}

std::vector<int> Reader::ranks() const {
  std::set<int> ranks;
  for (const AttemptId id : run_->attempts({})) ranks.insert(id.rank);
  return {ranks.begin(), ranks.end()};
}

std::vector<std::int64_t> Reader::steps(std::string_view name, const Query& query) const {
  std::vector<std::int64_t> steps;
  run_->resolve(name, query, {&query.kind, 1}, [&](RunView::Ranks ranks, std::string_view mode) {
    const Selection selection{
        .name = name, .mode = mode, .call = query.call, .steps = detail::steps_of(query)};
    steps = detail::read_steps(*run_, ranks, selection, query.kind);
    return !steps.empty();
  });
  return steps;
}

std::optional<Record> Reader::load(std::string_view name, std::int64_t step,
                                   const Query& query) const {
  if (query.rank == all_ranks) {
    return ask_all_ranks(*run_, name, step, query, tensor_kinds, &load_highest_call);
  }
  std::optional<Record> record;
  ask_at_step(*run_, name, step, query, tensor_kinds, Attempts::latest,
              [&](AttemptView& view, const Selection& selection) {
                const auto latest = detail::find_latest(view, selection);
                if (latest) record = detail::load_record(view, *latest);
                return latest.has_value();
              });
  return record;
}

std::vector<Record> Reader::load_all(std::string_view name, std::int64_t step,
                                     const Query& query) const {
  std::vector<Record> records;
  const std::optional<Kind> kind = query.kind.value_or(Kind::tensor);
  if (query.rank == all_ranks) {
    if (kind != Kind::tensor) {
      throw BadValueError(
          fmt::format("{0} records are not listed over all ranks. Name one rank, or call `{0}`.",
                      to_string(*kind)));
    }
    return ask_all_ranks(*run_, name, step, query, tensor_kinds, &load_each_call).value_or(records);
  }
  ask_at_step(*run_, name, step, query, {&kind, 1}, Attempts::all,
              [&](AttemptView& view, const Selection& selection) {
                const auto rows = detail::find_records(view, *kind, selection);
                for (const detail::FoundRow& found : rows) {
                  auto record = detail::load_record(view, found);
                  if (record) records.push_back(std::move(*record));
                }
                return !rows.empty();
              });
  std::ranges::stable_sort(records, {}, &Record::attempt);
  return records;
}

std::optional<Stats> Reader::stats(std::string_view name, std::int64_t step,
                                   const Query& query) const {
  if (query.rank == all_ranks) {
    return ask_all_ranks(*run_, name, step, query, stats_kinds, &detail::WholeStep::stats);
  }
  std::optional<Stats> total;
  ask_at_step(*run_, name, step, query, stats_kinds, Attempts::latest,
              [&](AttemptView& view, const Selection& selection) {
                total = detail::find_stats(view, selection);
                return total.has_value();
              });
  return total;
}

std::optional<Histogram> Reader::histogram(std::string_view name, std::int64_t step,
                                           const Query& query) const {
  if (query.rank == all_ranks) {
    return ask_all_ranks(*run_, name, step, query, histogram_kinds, &detail::WholeStep::histogram);
  }
  detail::BinCounts bins;
  bool found = false;
  ask_at_step(*run_, name, step, query, histogram_kinds, Attempts::latest,
              [&](AttemptView& view, const Selection& selection) {
                return found = detail::add_histogram(view, selection, bins);
              });
  return found ? std::optional(bins.histogram()) : std::nullopt;
}

Curve Reader::series(std::string_view name, std::string_view stat, const Query& query) const {
  if (!stat.empty()) detail::stat_field(stat);  // which fails for an unknown name too
  Curve curve;
  const Kinds kinds = stat.empty() ? Kinds(tensor_kinds) : Kinds(stats_kinds);
  run_->resolve(name, query, kinds, [&](RunView::Ranks ranks, std::string_view mode) {
    const Selection selection{
        .name = name, .mode = mode, .call = query.call, .steps = detail::steps_of(query)};
    curve = query.rank == all_ranks ? detail::read_whole_curve(*run_, ranks, selection, stat,
                                                               detail::Incomplete::fails_if_lost)
                                    : detail::read_curve(*run_, ranks, selection, stat);
    return !curve.steps.empty();
  });
  return curve;
}

}  // namespace tensortap
