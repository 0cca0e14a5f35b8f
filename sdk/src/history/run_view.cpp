#include "history/run_view.h"

#include <fmt/format.h>

#include "history/name_tally.h"

namespace tensortap::detail {
namespace {

constexpr std::string_view usual_mode = "train";

}  // namespace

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

std::optional<std::string> RunView::default_mode(std::string_view name, const Query& query,
                                                 std::span<const std::optional<Kind>> kinds,
                                                 Ranks ranks) const {
  const Selection selection{.name = name, .mode = query.mode};
  const std::string_view enough = selection.mode.value_or(usual_mode);
  std::optional<std::string> first;
  const auto search = [&](AttemptId id) {
    AttemptView view(path_, id);
    for (const std::optional<Kind> kind : kinds) {
      for (const Series series : series_of(kind)) {
        for (const NameTally& tally : tally_names(view, series, selection, enough)) {
          if (tally.mode == enough) return true;
          if (!first || tally.mode < *first) first = tally.mode;
        }
      }
    }
    return false;
  };
  for (const auto& attempts : ranks) {
    if (std::ranges::any_of(attempts, search)) return std::string(enough);
  }
  return first;
}

void RunView::resolve(std::string_view name, const Query& query,
                      std::span<const std::optional<Kind>> kinds, const Answer& answer) const {
  const std::string_view tried = query.mode ? std::string_view(*query.mode) : usual_mode;
  const auto settles = [&](Ranks ranks, bool is_last) {
    if (answer(ranks, tried) || (query.mode && is_last)) return true;
    const std::optional<std::string> mode = default_mode(name, query, kinds, ranks);
    if (mode && *mode != tried) answer(ranks, *mode);
    return mode.has_value();
  };
  const std::vector<int> candidates = ranks(query);
  std::vector<std::vector<AttemptId>> chosen;
  for (const int rank : candidates) {
    std::ranges::reverse(chosen.emplace_back(attempts(rank, query)));
    if (query.rank == all_ranks) continue;
    if (settles(chosen, rank == candidates.back())) return;
    chosen.clear();
  }
  if (query.rank == all_ranks) settles(chosen, true);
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
