#include "history/history.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "history/name_tally.h"
#include "history/points.h"
#include "history/run_view.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap::detail {
namespace {

bool trains(AttemptView& view) {
  return std::ranges::any_of(series_of(std::nullopt), [&](Series series) {
    return !tally_names(view, series, {.mode = train_mode}, train_mode).empty();
  });
}

}  // namespace

History::History(const Reader& reader, const Query& query, std::string_view pattern)
    : History(reader.path(), RunView(reader.path()).attempts(query), select_names(pattern, query)) {
}

History::History(std::filesystem::path run, std::vector<AttemptId> attempts, const Selection& names,
                 NameLister list_names)
    : run_(std::move(run)),
      attempts_(std::move(attempts)),
      name_(names.name),
      pattern_(names.pattern),
      mode_(names.mode),
      list_names_(std::move(list_names)) {}

const StepSet& History::taken_over(AttemptId id, std::string_view name, std::string_view mode) {
  static const StepSet nothing;
  const StepsByName*& taken = taken_from_[id];
  if (taken == nullptr) taken = &taken_by(successors(id));
  const auto found = taken->find(std::tuple(name, mode));
  return found == taken->end() ? nothing : found->second;
}

std::vector<AttemptId> History::latest(const std::function<bool(AttemptView&)>& has_step) {
  std::map<AttemptId, bool> known;
  const auto has = [&](AttemptId id) {
    if (const auto found = known.find(id); found != known.end()) return found->second;
    AttemptView view(run_, id);
    return known[id] = has_step(view);
  };
  std::vector<AttemptId> found;
  for (const AttemptId id : attempts_) {
    if (std::ranges::none_of(successors(id), has)) found.push_back(id);
  }
  std::erase_if(found, [&](AttemptId id) { return known.contains(id) && !known.at(id); });
  return found;
}

std::vector<AttemptId> History::successors(AttemptId id) {
  std::optional<RankStatus> status;
  const auto succeeds = [&](AttemptId other) {
    if (other.attempt <= id.attempt) return false;
    if (other.rank == id.rank) return true;
    if (!status) status = read_status(run_, id);
    return status->state != RunState::running && status->heartbeat_ns < started_ns(other);
  };
  std::vector<AttemptId> later;
  std::ranges::copy_if(attempts_, std::back_inserter(later), succeeds);
  std::ranges::stable_sort(later, std::ranges::greater{}, &AttemptId::attempt);
  return later;
}

std::int64_t History::started_ns(AttemptId id) {
  const auto [place, is_new] = started_ns_.try_emplace(id, 0);
  if (is_new) place->second = start_time(attempt_folder(run_, id));
  return place->second;
}

// One launch at a time, since the attempts of the launch before need the same and a little more.
const History::StepsByName& History::taken_by(std::span<const AttemptId> successors) {
  std::vector<AttemptId> key(successors.begin(), successors.end());
  if (const auto known = taken_by_.find(key); known != taken_by_.end()) return known->second;
  StepsByName taken;
  if (!successors.empty()) {
    const auto earliest = std::ranges::find(successors, key.back().attempt, &AttemptId::attempt);
    taken = taken_by({successors.begin(), earliest});
    for (const AttemptId id : std::span(earliest, successors.end())) add_taken_by(id, taken);
  }
  return taken_by_.emplace(std::move(key), std::move(taken)).first->second;
}

void History::add_taken_by(AttemptId successor, StepsByName& taken) const {
  const Selection names{.name = name_, .pattern = pattern_, .mode = mode_};
  AttemptView view(run_, successor);
  std::optional<bool> training;
  const auto take_onwards = [&](std::string_view name, std::string_view mode, StepRange steps) {
    if (!training) training = mode == train_mode || trains(view);
    if (*training) taken[{std::string(name), std::string(mode)}].add({.first = steps.first});
  };
  if (list_names_) {
    list_names_(view, take_onwards);
  } else {
    for (const Series series : series_of(std::nullopt)) {
      for (const NameTally& tally : tally_names(view, series, names)) {
        take_onwards(tally.name, tally.mode, tally.steps);
      }
    }
  }
  if (training.value_or(true)) return;

  const auto take_each = [&](const PointBatch& batch) {
    StepSet& steps = taken[{std::string(batch.name), std::string(batch.mode)}];
    for (const Point& point : batch.points) steps.add({point.step, point.step});
  };
  for (const Series series : series_of(std::nullopt)) {
    read_points(view, series, names, 0, take_each);
  }
}

std::int64_t start_time(const std::filesystem::path& attempt) {
  try {
    return read_attempt_info(attempt).started_ns;
  } catch (const Error&) {
    return 0;  // its records are readable all the same
  }
}

}  // namespace tensortap::detail
