#include "retention/retention.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "format/file_io.h"
#include "retention/thinning.h"
#include "tensortap/core/text.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/run_folder.h"
#include "tensortap/storage/removal_tally.h"
#include "write/segment_writer.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

struct Attempt {
  fs::path folder;
  Ledger* ledger;
};

/// Apparent sizes, so that an open segment counts as full.
std::uint64_t folder_size(const fs::path& folder) {
  std::uint64_t size = 0;
  for (const fs::path& file : list_folder(folder)) {
    struct stat status{};
    if (::lstat(file.c_str(), &status) != 0) continue;
    size +=
        S_ISDIR(status.st_mode) ? folder_size(file) : static_cast<std::uint64_t>(status.st_size);
  }
  return size;
}

/// The rank's earlier attempts that no writer is recovering, oldest first.
std::vector<fs::path> idle_attempts_before(const fs::path& attempt) {
  std::vector<fs::path> folders = attempts_before(attempt);
  std::erase_if(folders, [](const fs::path& folder) { return is_locked(folder, Role::writer); });
  return folders;
}

/// Deletes the sealed tensors at `place`, which become gaps.
void expire_segment(const fs::path& attempt, Ledger& ledger, std::size_t place, bool fsync) {
  auto& entries = ledger.of(Series::tensors);
  LedgerEntry& entry = entries.at(place);
  const Locator locator = entry.locator;
  if (const auto segment = Segment::open(attempt, entry)) {
    RemovalTally tally;
    const auto count = [&](const Row& row, std::uint64_t) {
      if (!row.has(Row::partial)) tally.add(*segment, row);
    };
    segment->scan({}, count, [](const Fault&) {});
    tally.merge_into(ledger.removed, "expired");
  }
  entry.state = SegmentState::expired;
  if (place > 0 && entries[place - 1].state == SegmentState::expired) {
    const Commit& before = entries[place - 1].commit;
    entry.commit.begin_position = before.begin_position;
    entry.commit.steps.include(before.steps);
    entry.commit.first_seq = std::min(entry.commit.first_seq, before.first_seq);
    entry.commit.last_seq = std::max(entry.commit.last_seq, before.last_seq);
    entries.erase(entries.begin() + static_cast<std::ptrdiff_t>(place) - 1);
  }
  // The ledger first, so that a reader that misses the file learns why.
  write_ledger(attempt, ledger, fsync);
  remove_segment(attempt, locator);
}

bool expire_oldest(const std::vector<Attempt>& attempts, bool fsync) {
  for (const Attempt& attempt : attempts) {
    const auto& entries = attempt.ledger->of(Series::tensors);
    const auto oldest = std::ranges::find(entries, SegmentState::sealed, &LedgerEntry::state);
    if (oldest == entries.end()) continue;
    expire_segment(attempt.folder, *attempt.ledger,
                   static_cast<std::size_t>(oldest - entries.begin()), fsync);
    return true;
  }
  return false;
}

bool thin_largest(const std::vector<Attempt>& attempts, const SegmentLimits& limits,
                  bool newest_too, const Heartbeat& heartbeat) {
  const Attempt* chosen = nullptr;
  ThinningPlan best;
  for (const Attempt& attempt : attempts) {
    for (const Series series : {Series::summaries, Series::histograms, Series::stats}) {
      const ThinningPlan plan = plan_thinning(*attempt.ledger, series, limits,
                                              newest_too || &attempt != &attempts.back());
      if (plan.weight <= best.weight) continue;
      best = plan;
      chosen = &attempt;
    }
  }
  if (chosen != nullptr) thin(chosen->folder, *chosen->ledger, best, limits, heartbeat);
  return chosen != nullptr;
}

/// By how much one huge tensor has stretched the open segment, which will expire in its turn.
std::uint64_t passing_excess(const Ledger& ledger, const SegmentLimits& limits) {
  const auto& entries = ledger.of(Series::tensors);
  if (entries.empty() || entries.back().state != SegmentState::open) return 0;
  const std::uint64_t heap = entries.back().locator.capacity.heap;
  return heap - std::min(heap, limits.bytes);
}

}  // namespace

std::optional<std::uint64_t> rank_share(const fs::path& attempt, const StoreOptions& options) {
  if (!options.max_size) return std::nullopt;
  const std::size_t ranks = list_ranks(run_of(attempt)).size();
  return *options.max_size / std::max<std::size_t>(ranks, 1);
}

Ledger take_over(const fs::path& attempt, bool fsync) {
  Ledger ledger = read_ledger(attempt, LedgerPart::all);
  bool changed = false;
  for (auto& entries : ledger.entries) {
    for (LedgerEntry& entry : entries) {
      if (entry.state == SegmentState::open) changed |= seal_segment(attempt, entry, fsync);
    }
  }
  if (changed) write_ledger(attempt, ledger, fsync);
  return ledger;
}

void Retention::enforce(bool last) {
  const std::optional<std::uint64_t> share = rank_share(attempt_, options_);
  if (!share) return;
  const auto size = [&] { return folder_size(rank_folder_of(attempt_)); };
  warning_.clear();
  if (size() <= *share) return;

  const Heartbeat& heartbeat = compactor_.heartbeat();
  std::deque<Ledger> earlier;
  std::vector<Attempt> attempts;
  for (const fs::path& folder : idle_attempts_before(attempt_)) {
    attempts.push_back({folder, &earlier.emplace_back(take_over(folder, options_.fsync))});
  }
  attempts.push_back({attempt_, &ledger_});
  const SegmentLimits limits = segment_limits(options_.memory_limit, share);
  for (std::size_t i = 0; i < earlier.size(); ++i) {
    Compactor(attempts[i].folder, earlier[i], std::launch::deferred, heartbeat).catch_up(limits);
  }
  while (size() > *share) {
    if (!expire_oldest(attempts, options_.fsync)) break;
  }
  if (size() <= *share) return;

  compactor_.catch_up(limits);
  const auto lasting = [&, excess = passing_excess(ledger_, limits)] {
    const std::uint64_t all = size();
    return all - std::min(all, excess);
  };
  if (lasting() > std::max(*share, last ? 0 : thin_from_)) {
    // With some room to spare, so that thinning does not follow every segment.
    constexpr std::uint64_t parts = 8;
    bool thinned = true;
    while (thinned && lasting() > *share - (*share / parts)) {
      thinned = thin_largest(attempts, limits, false, heartbeat) ||
                thin_largest(attempts, limits, true, heartbeat);
    }
    thin_from_ = thinned ? 0 : lasting() / parts * (parts + 1);
  }
  if (const std::uint64_t left = size(); left > *share) {
    warning_ = fmt::format(
        "store.max_size cannot be met: this rank's share is {}, and it takes {}. Logged numbers, "
        "kept windows, the segments being filled and a few steps of each name always stay. Raise "
        "store.max_size, or record less.",
        format_size(*share), format_size(left));
  }
}

}  // namespace tensortap::detail
