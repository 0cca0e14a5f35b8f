#include "history/run_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "history/name_tally.h"

namespace tensortap::detail {

std::vector<int> RunView::ranks(const Query& query) const {
  if (!query.rank || *query.rank == all_ranks) return list_ranks(path_);
  if (*query.rank < 0) {
    throw BadValueError(fmt::format("rank is {}, but ranks count from 0.", *query.rank));
  }
  return {*query.rank};
}

std::vector<AttemptId> RunView::attempts(int rank, const Query& query) const {
  std::vector<AttemptId> ids = list_attempts(path_, rank);
  if (query.attempt) std::erase_if(ids, [&](AttemptId id) { return id.attempt != *query.attempt; });
  return ids;
}

std::vector<AttemptId> RunView::attempts(const Query& query) const {
  std::vector<AttemptId> ids;
  for (const int rank : ranks(query)) {
    std::ranges::copy(attempts(rank, query), std::back_inserter(ids));
  }
  return ids;
}

std::optional<std::string> RunView::default_mode(const Selection& name, std::span<const Kind> kinds,
                                                 std::span<const AttemptId> attempts) const {
  const std::string_view enough = name.mode.value_or(train_mode);
  std::optional<std::string> best;
  for (const AttemptId id : attempts) {
    AttemptView view(path_, id);
    for (const Series series : every_series) {
      const auto is_here = [&](Kind kind) { return holds_kind(series, kind); };
      if (!kinds.empty() && std::ranges::none_of(kinds, is_here)) continue;
      for (const NameTally& tally : tally_names(view, series, name, enough)) {
        if (!kinds.empty() && std::ranges::find(kinds, tally.kind) == kinds.end()) continue;
        if (!best || mode_precedes(tally.mode, *best)) best = tally.mode;
      }
      if (best == enough) return best;
    }
  }
  return best;
}

void RunView::resolve(std::string_view name, const Query& query, std::span<const Kind> kinds,
                      const Answer& answer) const {
  const auto settles = [&](const std::vector<AttemptId>& ids, bool is_last) {
    Selection selection{.name = name,
                        .mode = query.mode ? std::string_view(*query.mode) : train_mode,
                        .call = query.call,
                        .steps = steps_of(query)};
    if (answer(ids, selection) || (query.mode && is_last)) return true;
    const auto mode = default_mode({.name = name, .mode = query.mode}, kinds, ids);
    if (mode && std::exchange(selection.mode, *mode) != *mode) answer(ids, selection);
    return mode.has_value();
  };
  if (query.rank == all_ranks) return static_cast<void>(settles(attempts(query), true));
  const std::vector<int> candidates = ranks(query);
  for (const int rank : candidates) {
    if (settles(attempts(rank, query), rank == candidates.back())) return;
  }
}

StepRange steps_of(const Query& query) {
  StepRange steps;
  if (query.stop == steps.first) return StepRange::none();
  if (query.start) steps.first = *query.start;
  if (query.stop) steps.last = *query.stop - 1;
  return steps;
}

Selection select_names(std::string_view pattern, const Query& query) {
  return {.pattern = pattern, .mode = query.mode, .call = query.call, .kind = query.kind};
}

}  // namespace tensortap::detail
