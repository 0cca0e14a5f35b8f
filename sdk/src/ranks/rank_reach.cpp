#include "ranks/rank_reach.h"

#include <algorithm>
#include <utility>

#include "tensortap/rundir/attempt_files.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::detail {

RankReach::RankReach(std::filesystem::path run, std::span<const AttemptId> attempts)
    : run_(std::move(run)) {
  for (const AttemptId id : attempts) ranks_[id.rank].attempts.push_back(id);
}

void RankReach::note(int rank, std::int64_t step) {
  std::int64_t& last = ranks_.at(rank).last_step;
  last = std::max(last, step);
}

bool RankReach::has_lost(std::span<const int> ranks, std::int64_t step) {
  return ranks.empty() || std::ranges::any_of(ranks, [&](int rank) {
           const auto known = ranks_.find(rank);
           return known == ranks_.end() || has_lost(known->second, step);
         });
}

bool RankReach::has_lost(Reach& reach, std::int64_t step) const {
  if (!reach.running) {
    reach.running = read_status(run_, reach.attempts.back()).state == RunState::running;
    for (const AttemptId id : reach.attempts) {
      for (const auto& entries : read_ledger(attempt_folder(run_, id)).entries) {
        for (const LedgerEntry& entry : entries) {
          if (entry.state == SegmentState::expired || entry.commit.has(Commit::thinned)) {
            reach.removed.include(entry.commit.steps);
          }
        }
      }
    }
  }
  return !reach.removed.holds(step) && (!*reach.running || step < reach.last_step);
}

}  // namespace tensortap::detail
