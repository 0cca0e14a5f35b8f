#include "retention/retention.h"

#include <sys/stat.h>

#include <deque>

#include "format/file_io.h"
#include "retention/thinning.h"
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

/// Reads an idle attempt's ledger, sealing what a crash left open so that it can expire too.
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

bool expire_oldest(const std::vector<Attempt>& attempts, bool fsync) {
  for (const Attempt& attempt : attempts) {
    const auto& entries = attempt.ledger->of(Series::tensors);
    const auto oldest = std::ranges::find(entries, SegmentState::sealed, &LedgerEntry::state);
    if (oldest == entries.end()) continue;
    expire_segment(attempt.folder, *attempt.ledger, Series::tensors,
                   static_cast<std::size_t>(oldest - entries.begin()), "expired", fsync);
    return true;
  }
  return false;
}

bool thin_largest(const std::vector<Attempt>& attempts, const SegmentLimits& limits, bool fsync) {
  const Attempt* chosen = nullptr;
  ThinningPlan best;
  for (const Attempt& attempt : attempts) {
    for (const Series series : {Series::histograms, Series::stats}) {
      const ThinningPlan plan = plan_thinning(*attempt.ledger, series, limits);
      if (plan.weight <= best.weight) continue;
      best = plan;
      chosen = &attempt;
    }
  }
  if (chosen != nullptr) thin(chosen->folder, *chosen->ledger, best, fsync);
  return chosen != nullptr;
}

}  // namespace

std::optional<std::uint64_t> rank_share(const fs::path& attempt, const StoreOptions& options) {
  if (!options.max_size) return std::nullopt;
  const std::size_t ranks = list_ranks(run_of(attempt)).size();
  return *options.max_size / std::max<std::size_t>(ranks, 1);
}

void keep_within_share(const fs::path& attempt, Ledger& ledger, const StoreOptions& options) {
  const std::optional<std::uint64_t> share = rank_share(attempt, options);
  const auto fits = [&] { return !share || folder_size(rank_folder_of(attempt)) <= *share; };
  if (fits()) return;

  std::deque<Ledger> earlier;
  std::vector<Attempt> attempts;
  for (const fs::path& folder : idle_attempts_before(attempt)) {
    attempts.push_back({folder, &earlier.emplace_back(take_over(folder, options.fsync))});
  }
  attempts.push_back({attempt, &ledger});
  const SegmentLimits limits = segment_limits(options.memory_limit, share);
  while (!fits()) {
    if (!expire_oldest(attempts, options.fsync) && !thin_largest(attempts, limits, options.fsync)) {
      return;
    }
  }
}

void expire_segment(const fs::path& attempt, Ledger& ledger, Series series, std::size_t place,
                    const char* reason, bool fsync) {
  auto& entries = ledger.of(series);
  LedgerEntry& entry = entries.at(place);
  const Locator locator = entry.locator;
  if (const auto segment = reason != nullptr ? Segment::open(attempt, entry) : nullptr) {
    RemovalTally tally;
    const auto count = [&](const Row& row, std::uint64_t) {
      if (!row.has(Row::partial)) tally.add(*segment, row);
    };
    segment->scan({}, count, [](const Fault&) {});
    tally.merge_into(ledger.removed, reason);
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

}  // namespace tensortap::detail
