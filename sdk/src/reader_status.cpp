#include "history/run_view.h"
#include "tensortap/reader.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/storage/removal_tally.h"

namespace tensortap {
namespace fs = std::filesystem;
namespace {

using detail::AttemptId;

/// The ledger and the segments may be newer than the status.
void count_stored(const fs::path& attempt, RankStatus& status) {
  for (;;) {
    const detail::Ledger ledger = detail::read_ledger(attempt);
    std::uint64_t stored = 0;
    for (const auto& entries : ledger.entries) {
      if (!entries.empty()) stored += detail::latest_commit(attempt, entries.back()).stored;
    }
    // Otherwise an open segment may have been sealed and expired in between.
    if (ledger.generation == 0 || ledger.generation == detail::read_ledger_generation(attempt)) {
      if (ledger.refused > 0) {
        std::uint64_t& known = status.losses[detail::refusal_reason];
        status.dropped += ledger.refused - std::min(known, ledger.refused);
        known = std::max(known, ledger.refused);
      }
      detail::reconcile(status, stored);
      return;
    }
  }
}

void add(Counts& total, const Counts& part) {
  total.attempted += part.attempted;
  total.stored += part.stored;
  total.dropped += part.dropped;
  total.abandoned += part.abandoned;
  total.pending += part.pending;
  for (const auto& [reason, count] : part.losses) total.losses[reason] += count;
}

/// What retention took, including records whose last part outlives their first.
std::vector<Gap> removed_records(const fs::path& run, AttemptId id) {
  for (;;) {
    detail::AttemptView view(run, id);
    detail::Ledger ledger = detail::read_ledger(view.folder(), detail::LedgerPart::all);
    if (ledger.generation != view.ledger()->generation) continue;
    detail::RemovalTally tally;
    std::optional<std::uint64_t> expired_seq;
    for (const detail::LedgerEntry& entry : ledger.of(detail::Series::tensors)) {
      if (entry.state == detail::SegmentState::expired) expired_seq = entry.commit.last_seq;
      if (!expired_seq || entry.state == detail::SegmentState::expired) continue;
      if (entry.state == detail::SegmentState::sealed && entry.commit.first_seq > *expired_seq) {
        continue;
      }
      const detail::SegmentPtr segment = view.open(entry).segment;
      if (!segment || segment->commit().first_seq > *expired_seq) continue;
      const auto count = [&](const detail::Row& row, std::uint64_t) {
        if (!row.has(detail::Row::partial) && view.is_cut(segment->series(), row)) {
          tally.add(*segment, row);
        }
      };
      segment->scan({}, count, [](const detail::Fault&) {});
    }
    tally.merge_into(ledger.removed, "expired");
    return std::move(ledger.removed);
  }
}

/// Without those that a restart with fewer ranks has left behind.
std::vector<const RankStatus*> present_ranks(const fs::path& run,
                                             const std::vector<RankStatus>& ranks) {
  std::vector<const RankStatus*> present;
  std::optional<detail::AttemptInfo> restart;
  if (ranks.size() > 1 && ranks.front().attempt > 0) {
    restart = detail::read_attempt_info(
        detail::attempt_folder(run, {ranks.front().rank, ranks.front().attempt}));
  }
  for (const RankStatus& rank : ranks) {
    const bool left_behind = restart && rank.rank >= restart->world_size &&
                             rank.state != RunState::running &&
                             rank.heartbeat_ns < restart->started_ns;
    if (!left_behind) present.push_back(&rank);
  }
  return present;
}

/// A killed rank's writer may notice later than its peers do, so those that blame a peer go last.
std::pair<bool, std::int64_t> crash_order(const RankStatus& rank) {
  static constexpr std::array signs{"by peer",          "gloo",          "NCCL", "DistNetworkError",
                                    "DistBackendError", "DistStoreError"};
  const bool blames_peer = std::ranges::any_of(
      signs, [&](const char* sign) { return rank.cause.find(sign) != std::string::npos; });
  return {blames_peer, rank.heartbeat_ns};
}

/// The ranks are taken to share one disk, as they share one folder.
void add_up_growth(Status& status) {
  std::optional<std::uint64_t> room;
  for (RankStatus& rank : status.ranks) {
    if (rank.state != RunState::running) {
      rank.bytes_per_second.reset();
      rank.disk_room.reset();
    }
    if (!rank.bytes_per_second || !rank.disk_room) continue;
    status.bytes_per_second = status.bytes_per_second.value_or(0) + *rank.bytes_per_second;
    room = std::min(room.value_or(*rank.disk_room), *rank.disk_room);
  }
  if (const double rate = status.bytes_per_second.value_or(0); room && rate > 0) {
    status.seconds_until_full = static_cast<double>(*room) / rate;
  }
}

}  // namespace

Status Reader::status() const {
  Status status;
  for (const AttemptId id : run_->attempts({})) {
    // The state first: once it says that the attempt has ended, the count that follows is final.
    RankStatus rank = detail::read_status(path(), id);
    count_stored(detail::attempt_folder(path(), id), rank);
    add(status, rank);
    if (!status.ranks.empty() && status.ranks.back().rank == id.rank) {
      add(rank, status.ranks.back());
      status.ranks.pop_back();
    }
    status.ranks.push_back(std::move(rank));
  }
  const std::vector<const RankStatus*> present = present_ranks(path(), status.ranks);
  const RankStatus* first = nullptr;
  bool running = present.empty();
  for (const RankStatus* rank : present) {
    running = running || rank->state == RunState::running;
    if (rank->state != RunState::crashed) continue;
    if (first == nullptr || crash_order(*rank) < crash_order(*first)) first = rank;
  }
  add_up_growth(status);
  if (first != nullptr) status.first_crashed = first->rank;
  if (!running) status.state = first != nullptr ? RunState::crashed : RunState::finished;
  return status;
}

std::string Reader::meta() const { return detail::read_meta(path()); }

std::vector<Gap> Reader::gaps(std::string_view name, const Query& query) const {
  std::vector<Gap> gaps;
  for (const AttemptId id : run_->attempts(query)) {
    std::vector<Gap> found = detail::read_gaps(path(), id);
    std::ranges::move(removed_records(path(), id), std::back_inserter(found));
    std::ranges::stable_sort(found, {}, &Gap::first_step);
    for (Gap& gap : found) {
      if ((!name.empty() && gap.name != name) || gap.mode != query.mode.value_or(gap.mode) ||
          gap.kind != query.kind.value_or(gap.kind)) {
        continue;
      }
      gap.rank = id.rank;
      gap.attempt = id.attempt;
      gaps.push_back(std::move(gap));
    }
  }
  return gaps;
}

}  // namespace tensortap
