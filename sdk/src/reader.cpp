#include "tensortap/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <utility>

#include "history/name_history.h"
#include "history/name_tally.h"
#include "history/run_view.h"
#include "history/step_lookup.h"
#include "query/record_loading.h"
#include "query/series.h"
#include "query/slicing.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/text.h"
#include "tensortap/sdk/curves.h"
#include "tensortap/sdk/rows.h"

namespace tensortap {
namespace fs = std::filesystem;
namespace {

using detail::AttemptId;
using detail::AttemptView;
using detail::NameHistory;
using detail::RunView;
using detail::Selection;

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

/// What `load` looks for, in this order.
std::vector<Kind> kinds_to_load(const Query& query) {
  if (query.kind) return {*query.kind};
  std::vector<Kind> kinds = detail::summary_kinds_with({});
  kinds.insert(kinds.begin(), Kind::tensor);
  return kinds;
}

/// One step's records of `kind`, merged over its calls.
std::optional<Record> merge_step(const RunView& run, std::string_view name, std::int64_t step,
                                 const Query& query, Kind kind, bool from_tensors) {
  const std::array kinds{kind, Kind::tensor};
  std::optional<Record> merged;
  detail::ask_step(run, name, step, query, std::span(kinds).first(from_tensors ? 2 : 1),
                   [&](NameHistory& history) {
                     history.for_each_merged({kind, from_tensors},
                                             [&](Record record) { merged = std::move(record); });
                     return merged.has_value();
                   });
  return merged;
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

enum class Steps : std::uint8_t { of_every_attempt, that_count };

std::vector<std::int64_t> list_steps(const RunView& run, std::string_view name, const Query& query,
                                     Steps which) {
  detail::StepSet steps;
  const detail::StepSet none;
  const auto kinds = query.kind ? std::span(&*query.kind, 1) : std::span<const Kind>();
  run.resolve(name, query, kinds, [&](const std::vector<AttemptId>& ids, Selection selection) {
    detail::History history(run.path(), ids, selection);
    selection.kind = query.kind;
    for (const AttemptId id : ids) {
      const detail::StepSet& left_out =
          which == Steps::that_count ? history.taken_over(id, name, selection.mode.value_or(""))
                                     : none;
      detail::AttemptPoints(run.path(), id, selection, left_out).add_steps(steps);
    }
    return !steps.ranges().empty();
  });
  return steps.list();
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
  return list_steps(*run_, name, query, Steps::of_every_attempt);
}

std::vector<std::int64_t> detail::history_steps(const Reader& reader, std::string_view name,
                                                const Query& query) {
  return list_steps(RunView(reader.path()), name, query, Steps::that_count);
}

std::optional<Record> Reader::load(std::string_view name, std::int64_t step,
                                   const Query& query) const {
  const std::vector<Kind> kinds = kinds_to_load(query);
  const detail::BasicIndex index = detail::parse_index(query.index);
  std::optional<Record> record;
  detail::ask_step(*run_, name, step, query, kinds, [&](NameHistory& history) {
    return std::ranges::any_of(kinds, [&](Kind kind) {
      record = history.latest(kind, index);
      return record.has_value();
    });
  });
  return record;
}

std::vector<Record> Reader::load_all(std::string_view name, std::int64_t step,
                                     const Query& query) const {
  const std::vector<Kind> kinds = kinds_to_load(query);
  const detail::BasicIndex index = detail::parse_index(query.index);
  std::vector<Record> records;
  if (query.rank == all_ranks) {
    detail::ask_step(*run_, name, step, query, kinds, [&](NameHistory& history) {
      return std::ranges::any_of(kinds, [&](Kind kind) {
        history.for_each_step({.kind = kind}, [&](auto calls) { records = std::move(calls); });
        return !records.empty();
      });
    });
    for (Record& record : records) record = detail::slice_record(std::move(record), index);
    return records;
  }
  run_->resolve(name, query, kinds, [&](const std::vector<AttemptId>& ids, Selection selection) {
    selection.steps = {step, step};
    return std::ranges::any_of(kinds, [&](Kind kind) {
      for (const AttemptId id : ids) {
        AttemptView view(path(), id);
        for (const detail::FoundRow& found : detail::find_records(view, kind, selection)) {
          if (auto record = detail::load_slice(view, found, index))
            records.push_back(std::move(*record));
        }
      }
      return !records.empty();
    });
  });
  return records;
}

std::optional<Stats> Reader::stats(std::string_view name, std::int64_t step,
                                   const Query& query) const {
  std::optional<Stats> stats;
  detail::ask_step(*run_, name, step, query, std::array{Kind::stats, Kind::tensor},
                   [&](NameHistory& history) {
                     for (const Stats& found : history.stats().values) stats = found;
                     return stats.has_value();
                   });
  return stats;
}

std::optional<Histogram> Reader::histogram(std::string_view name, std::int64_t step,
                                           const Query& query) const {
  auto merged = merge_step(*run_, name, step, query, Kind::histogram, true);
  return merged ? std::move(merged->histogram) : std::nullopt;
}

std::optional<SummaryArray> Reader::summary(std::string_view name, std::int64_t step,
                                            std::string_view reducer, const Query& query) const {
  const detail::Reducer& found = detail::summary_reducer(reducer);
  auto merged = merge_step(*run_, name, step, query, found.kind, detail::works_from_tensors(found));
  return merged ? std::move(merged->summary) : std::nullopt;
}

std::optional<Fingerprint> Reader::fingerprint(std::string_view name, std::int64_t step,
                                               const Query& query) const {
  const auto found = summary(name, step, detail::fingerprint_reducer.name, query);
  return found ? std::optional(fingerprint_of(*found)) : std::nullopt;
}

Curve Reader::series(std::string_view name, std::string_view stat, const Query& query) const {
  Curve curve;
  detail::ask_history(*run_, name, query, detail::kinds_with(stat),
                      detail::Incomplete::fails_if_lost, [&](NameHistory& history) {
                        curve = detail::read_series(history, stat);
                        return !curve.steps.empty();
                      });
  return curve;
}

bool detail::read_bytes(const Reader& reader, std::string_view name, std::int64_t step,
                        const Query& query, std::uint64_t offset, std::span<std::byte> out) {
  bool done = false;
  const auto read = [&](AttemptView& view, const FoundRow& found) {
    std::optional<PayloadReader> bytes;
    if (found.row.layout == Layout::dense) {
      bytes = open_dense(view, found);
      if (!bytes) return;
    }
    if (!bytes || offset > bytes->size() || out.size() > bytes->size() - offset) {
      throw Error(
          fmt::format("{} at step {} is sparse, masked or smaller than expected. Use `load`.",
                      printable(name), step));
    }
    done = bytes->read(offset, out);
  };
  ask_step(RunView(reader.path()), name, step, query, std::array{Kind::tensor},
           [&](NameHistory& history) { return history.for_each_latest(Kind::tensor, read); });
  return done;
}

std::pair<std::string, int> detail::default_place(const Reader& reader, std::string_view name,
                                                  const Query& query) {
  std::pair<std::string, int> place(train_mode, 0);
  // The last that it tries are the defaults.
  RunView(reader.path())
      .resolve(name, query, std::array{Kind::tensor},
               [&](const std::vector<AttemptId>& ids, const Selection& selection) {
                 place = {std::string(selection.mode.value_or("")),
                          ids.empty() ? query.rank.value_or(0) : ids.front().rank};
                 return false;
               });
  return place;
}

detail::StepStatistics detail::step_statistics(const Reader& reader, std::string_view name,
                                               std::int64_t step, const Query& query) {
  std::vector<Kind> kinds{Kind::stats, Kind::tensor};
  for (const Reducer* reducer : reducers()) {
    if (is_summary(reducer->kind)) kinds.push_back(reducer->kind);
  }
  StepStatistics found;
  ask_step(RunView(reader.path()), name, step, query, kinds, [&](NameHistory& history) {
    found.mode = history.mode();
    for (const Stats& stats : history.stats().values) found.stats = stats;
    for (const Kind kind : std::span(kinds).subspan(2)) {
      history.for_each_merged({.kind = kind}, [&](Record record) {
        if (record.summary) found.summaries.push_back(*std::move(record.summary));
      });
    }
    return found.stats || !found.summaries.empty();
  });
  return found;
}

}  // namespace tensortap
