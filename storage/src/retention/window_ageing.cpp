#include "retention/window_ageing.h"

#include <fcntl.h>

#include <algorithm>
#include <vector>

#include "format/file_io.h"
#include "retention/retention.h"
#include "tensortap/error.h"
#include "tensortap/storage/segment.h"
#include "write/segment_writer.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

using Ranges = std::span<const SeqRange>;

// Storing waits while a segment is copied, so a large one must be worth it.
constexpr std::uint64_t always_copied = std::uint64_t{64} << 20U;

SeqRange seqs_of(const Commit& commit) { return {commit.first_seq, commit.last_seq}; }

bool meets_any(SeqRange range, Ranges others) {
  return std::ranges::any_of(others, [&](SeqRange other) { return range.meets(other); });
}

bool has_file(const LedgerEntry& entry) { return entry.state <= SegmentState::sealed; }

/// The stretches of `whole` that lie in none of `kept`, in order.
std::vector<SeqRange> left_out(SeqRange whole, Ranges kept) {
  std::vector<SeqRange> sorted(kept.begin(), kept.end());
  std::ranges::sort(sorted, {}, &SeqRange::first);
  std::vector<SeqRange> stretches;
  for (const SeqRange range : sorted) {
    if (!range.meets(whole)) continue;
    if (range.first > whole.first) stretches.push_back({whole.first, range.first - 1});
    if (range.last >= whole.last) return stretches;
    whole.first = range.last + 1;
  }
  stretches.push_back(whole);
  return stretches;
}

/// Copies the kept rows into a new sealed segment, with their bytes and checksums as they are.
/// Nothing if that frees too little. Throws DamageError.
std::optional<LedgerEntry> copy_kept_rows(const fs::path& attempt, Ledger& ledger,
                                          const LedgerEntry& entry, Ranges kept, bool fsync) {
  const auto segment = Segment::open(attempt, entry);
  if (!segment) throw DamageError("a segment is missing");
  const auto for_each_kept = [&](const auto& visit) {
    const auto on_row = [&](const Row& row, std::uint64_t) {
      if (meets_any({row.seq, row.seq}, kept)) visit(row);
    };
    segment->scan({}, on_row, [](const Fault& fault) { fault.raise(); });
  };
  const Commit& commit = segment->commit();
  Extents capacity = commit.used;
  capacity.rows = capacity.heap = 0;
  for_each_kept([&](const Row& row) {
    ++capacity.rows;
    capacity.heap += row.slice().size;
  });
  if (capacity.rows == commit.used.rows ||
      (capacity.heap > always_copied && capacity.heap > commit.used.heap / 2)) {
    return std::nullopt;
  }
  if (capacity.rows == 0) return LedgerEntry{.locator = {}, .commit = {}};
  ++capacity.heap;  // no dataset may be empty

  Commit start;
  start.begin_position = commit.begin_position;
  start.end_position = commit.end_position;
  start.settled_seq = commit.settled_seq;
  start.flags = Commit::thinned;
  SegmentWriter writer(attempt, {Series::window, ledger.next_number.at(slot_of(Series::window))++},
                       capacity, start, fsync);
  const Fd source = open_file(segment->path(), O_RDONLY);
  std::vector<std::byte> bytes;
  for_each_kept([&](const Row& row) {
    if (!segment->holds_slice(row)) throw DamageError("a segment is cut off");
    bytes.resize(row.slice().size);
    read_at(source, segment->path(), entry.locator.offsets.heap + row.slice().offset, bytes);
    writer.append_copy(segment->texts(), row, bytes);
  });
  writer.next_commit().stored = commit.stored;
  writer.flush();
  writer.publish();
  LedgerEntry copy{.locator = writer.locator(), .commit = start};
  if (!seal_segment(attempt, copy, fsync)) throw Error("a window segment has vanished.");
  return copy;
}

/// What stands in the ledger for an aged segment of which some may be kept.
std::vector<LedgerEntry> reduce(const fs::path& attempt, Ledger& ledger, LedgerEntry entry,
                                Ranges kept, bool fsync) {
  LedgerEntry gone = entry;
  gone.state = SegmentState::expired;
  if (!meets_any(seqs_of(entry.commit), kept)) return {gone};

  const std::vector<SeqRange> stretches = left_out(seqs_of(entry.commit), kept);
  std::optional<LedgerEntry> copy;
  try {
    if (!stretches.empty()) copy = copy_kept_rows(attempt, ledger, entry, kept, fsync);
  } catch (const DamageError&) {
    copy.reset();  // damage stays as it is, for readers to report
  }
  if (copy && copy->commit.used.rows == 0) return {gone};

  std::vector<LedgerEntry> result;
  if (copy) {
    gone.commit.end_position = gone.commit.begin_position;
    for (const SeqRange stretch : stretches) {
      gone.commit.first_seq = stretch.first;
      gone.commit.last_seq = stretch.last;
      result.push_back(gone);
    }
  }
  result.push_back(copy.value_or(entry));
  result.back().irreducible = 1;
  return result;
}

/// Joins neighbours, so that the ledger stays short, but never across kept records.
void join_expired(std::vector<LedgerEntry>& entries, Ranges kept) {
  std::vector<LedgerEntry> joined;
  for (LedgerEntry entry : entries) {
    if (entry.state == SegmentState::expired && !joined.empty() &&
        joined.back().state == SegmentState::expired) {
      const Commit& before = joined.back().commit;
      const SeqRange both{std::min(before.first_seq, entry.commit.first_seq),
                          std::max(before.last_seq, entry.commit.last_seq)};
      const bool touching = entry.commit.first_seq <= before.last_seq + 1 &&
                            before.first_seq <= entry.commit.last_seq + 1;
      if (touching || !meets_any(both, kept)) {
        entry.commit.begin_position = before.begin_position;
        entry.commit.steps.include(before.steps);
        entry.commit.first_seq = both.first;
        entry.commit.last_seq = both.last;
        joined.pop_back();
      }
    }
    joined.push_back(entry);
  }
  entries = std::move(joined);
}

}  // namespace

void age_window(const fs::path& attempt, Ledger& ledger, const WindowRule& rule,
                const StoreOptions& options) {
  auto& entries = ledger.of(Series::window);
  const auto unkept_bytes = [&](const LedgerEntry& entry) -> std::uint64_t {
    if (!has_file(entry) || entry.irreducible != 0) return 0;
    const Commit commit = latest_commit(attempt, entry);
    return meets_any(seqs_of(commit), rule.kept) ? 0 : file_size(entry.locator, commit.used);
  };
  std::uint64_t size = 0;
  for (const LedgerEntry& entry : entries) size += unkept_bytes(entry);

  std::vector<LedgerEntry> next;
  std::vector<Locator> unlisted;
  bool changed = false;
  for (const LedgerEntry& entry : entries) {
    const bool goes = entry.state == SegmentState::sealed && entry.irreducible == 0 &&
                      (entry.commit.last_seq < rule.floor ||
                       (size > options.window_size && unkept_bytes(entry) > 0));
    if (!goes) {
      next.push_back(entry);
      continue;
    }
    size -= unkept_bytes(entry);
    std::ranges::copy(reduce(attempt, ledger, entry, rule.kept, options.fsync),
                      std::back_inserter(next));
    if (!has_file(next.back()) || next.back().locator.number != entry.locator.number) {
      unlisted.push_back(entry.locator);
    }
    changed = true;
  }
  if (!changed) return;
  entries = std::move(next);
  join_expired(entries, rule.kept);
  // The ledger first, so that a reader that misses a file learns why.
  write_ledger(attempt, ledger, options.fsync);
  for (const Locator& locator : unlisted) remove_segment(attempt, locator);
}

std::uint64_t window_bytes(const fs::path& attempt, const Ledger& ledger, Ranges ranges) {
  std::uint64_t size = 0;
  for (const LedgerEntry& entry : ledger.of(Series::window)) {
    if (!has_file(entry)) continue;
    const Commit commit = latest_commit(attempt, entry);
    if (meets_any(seqs_of(commit), ranges)) size += file_size(entry.locator, commit.used);
  }
  return size;
}

WindowExtent window_extent(const fs::path& attempt, const Ledger& ledger, SeqRange range) {
  WindowExtent extent;
  for (const LedgerEntry& entry : ledger.of(Series::window)) {
    if (!seqs_of(latest_commit(attempt, entry)).meets(range)) continue;
    extent.cut = extent.cut || entry.state == SegmentState::expired;
    const auto note = [&](const Row& row, std::uint64_t) {
      if (!row.has(Row::partial) && range.meets({row.seq, row.seq})) extent.steps.include(row.step);
    };
    try {
      const auto segment = has_file(entry) ? Segment::open(attempt, entry) : nullptr;
      if (segment) segment->scan({}, note, [](const Fault&) {});
    } catch (const DamageError&) {
      continue;  // for readers to report
    }
  }
  return extent;
}

std::uint64_t window_bytes(const fs::path& attempt, Ranges ranges) {
  return window_bytes(attempt, read_ledger(attempt), ranges);
}

void reduce_window(const fs::path& attempt, Ranges kept) {
  Ledger ledger = take_over(attempt, false);
  for (LedgerEntry& entry : ledger.of(Series::window)) entry.irreducible = 0;
  age_window(attempt, ledger, {.floor = SeqRange::endless, .kept = kept}, {});
}

}  // namespace tensortap::detail
