#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/ledger.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {

/// Neighbouring sealed segments that become one compact segment. The new file is written, synced
/// and renamed, then the ledger lists it in their place, and only then do they go. A kill at any
/// point leaves at worst a file that is not listed, which the next writer removes.
class Rewrite {
 public:
  /// Takes the new segment's number from `ledger`.
  Rewrite(std::filesystem::path attempt, Ledger& ledger, std::span<const LedgerEntry> sources,
          std::uint64_t block_rows, Heartbeat heartbeat);

  using Visitor = std::function<void(const Segment&, const Row&, std::uint64_t)>;
  using Filter = std::function<bool(const Segment&, const Row&)>;

  // These two touch no ledger, so they may run on another thread.

  /// Visits the sources' rows. False if one is damaged, or `visit` throws DamageError.
  bool read(const Visitor& visit);
  /// Writes the new segment: of all the rows, or thinned to those that `keep` says.
  void write(const Filter& keep = {});

  [[nodiscard]] std::uint64_t source_rows() const noexcept;
  /// Unset until it is written, and if a source is damaged.
  [[nodiscard]] std::optional<LedgerEntry>& result() noexcept { return result_; }

  /// Lists the result, or else marks the damaged source, which stays for readers to report.
  void finish(Ledger& ledger);
  /// After `write` has failed.
  void abandon() const;

 private:
  bool for_each_row(const std::function<void(const Segment&)>& begin_source, const Visitor& visit);

  std::filesystem::path attempt_;
  std::vector<LedgerEntry> sources_;
  SegmentName name_;
  std::uint64_t block_rows_;
  Heartbeat heartbeat_;
  std::optional<LedgerEntry> result_;
  std::size_t latest_source_ = 0;
};

}  // namespace tensortap::detail
