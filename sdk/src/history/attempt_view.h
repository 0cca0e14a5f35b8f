#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tensortap/rundir/run_folder.h"
#include "tensortap/storage/bookmark.h"
#include "tensortap/storage/name_index.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {

using SegmentPtr = std::shared_ptr<Segment>;

/// A checked row, and the segment that keeps it readable.
struct FoundRow {
  SegmentPtr segment;
  Row row{};
  std::uint64_t number = 0;
};

struct ScanVisitors {
  std::function<void(const SegmentPtr&, const Row&, std::uint64_t)> row{};
  /// Unset: damage is passed over.
  FaultVisitor fault{};
  /// Returns whether it has dealt with the segment, which is then not read.
  std::function<bool(const LedgerEntry&, const NameIndex&)> index{};
  /// Returns whether to pass over the segment with this commit.
  std::function<bool(const Commit&)> skip{};
};

/// One attempt for the length of one query. It stays right while the writer compacts, expires and
/// thins segments, and holds one file for each series at most. One thread at a time.
class AttemptView {
 public:
  AttemptView(std::filesystem::path run, AttemptId id);

  [[nodiscard]] AttemptId id() const noexcept { return id_; }
  [[nodiscard]] const std::filesystem::path& folder() const noexcept { return folder_; }
  /// `open` may replace it.
  [[nodiscard]] std::shared_ptr<const Ledger> ledger() const noexcept { return ledger_; }

  /// Visits the series' wanted rows in the order of storing, partial ones too.
  void scan(Series series, const Selection& selection, const ScanVisitors& visitors);

  /// A segment, or else what is wrong with it, or else neither: the writer has just removed it.
  struct Opened {
    SegmentPtr segment;
    std::optional<Fault> fault;
  };
  Opened open(const LedgerEntry& entry);
  /// For a query that keeps the views of many ranks. An open segment may have grown by the next
  /// use.
  void close_files() noexcept { latest_ = {}; }

  /// Whether the row belongs to a record whose start has expired.
  [[nodiscard]] bool is_cut(Series series, const Row& row) const;
  /// Whether the fault only shows that bytes have not yet reached this machine.
  bool is_early(const Fault& fault);

 private:
  /// Goes on from `done`. False if the segment has just been removed.
  bool scan_entry(const LedgerEntry& entry, const Selection& selection, Bookmark& done,
                  const ScanVisitors& visitors);
  [[nodiscard]] bool concerns(const LedgerEntry& entry, const Selection& selection,
                              const Fault& fault) const;
  /// Reads the ledger again, and takes it if it no longer lists the entry.
  bool was_removed(const LedgerEntry& entry);
  void load_ledger();

  std::filesystem::path run_;
  AttemptId id_;
  std::filesystem::path folder_;
  std::shared_ptr<const Ledger> ledger_;
  std::array<std::vector<Commit>, series_count> expired_;
  std::array<SegmentPtr, series_count> latest_;
  std::optional<bool> running_;
};

/// The place of the first entry that holds something from ring position `position` on.
std::size_t first_entry_from(std::span<const LedgerEntry> entries, std::uint64_t position);

/// The series that hold records of `kind`, or all of them.
std::span<const Series> series_of(std::optional<Kind> kind);

}  // namespace tensortap::detail
