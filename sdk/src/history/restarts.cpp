#include "history/restarts.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "tensortap/rundir/attempt_files.h"

namespace tensortap::detail {
namespace {

void end_before(StepRange& steps, std::int64_t step) {
  steps = step <= steps.first ? StepRange::none() : steps.within({steps.first, step - 1});
}

struct Restart {
  std::int64_t started_ns = 0;
  std::int64_t first_step = 0;
};

}  // namespace

std::vector<Stint> find_stints(const RunView& run, RunView::Ranks ranks, StepRange steps,
                               const FirstStep& first_step) {
  std::vector<Stint> stints;
  std::map<int, std::vector<Restart>> restarts;  // by the attempt's number
  for (const auto& latest_first : ranks) {
    StepRange left = steps;
    for (const AttemptId id : latest_first) {
      if (left.empty()) break;
      stints.push_back({id, left});
      if (id.attempt == 0) continue;
      AttemptView view(run.path(), id);
      if (const auto first = first_step(view)) {
        restarts[id.attempt].push_back({read_attempt_info(view.folder()).started_ns, *first});
        end_before(left, *first);
      }
    }
  }

  // Each then has the lowest first step of those that began no earlier.
  for (auto& [attempt, alike] : restarts) {
    std::ranges::sort(alike, {}, &Restart::started_ns);
    for (std::size_t i = alike.size() - 1; i > 0; --i) {
      alike[i - 1].first_step = std::min(alike[i - 1].first_step, alike[i].first_step);
    }
  }
  for (Stint& stint : stints) {
    auto later = restarts.upper_bound(stint.id.attempt);
    if (later == restarts.end()) continue;
    const RankStatus status = read_status(run.path(), stint.id);
    for (; status.state != RunState::running && later != restarts.end(); ++later) {
      const auto after =
          std::ranges::upper_bound(later->second, status.heartbeat_ns, {}, &Restart::started_ns);
      if (after != later->second.end()) end_before(stint.steps, after->first_step);
    }
  }
  std::erase_if(stints, [](const Stint& stint) { return stint.steps.empty(); });
  return stints;
}

}  // namespace tensortap::detail
