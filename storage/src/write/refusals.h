#pragma once

#include <algorithm>
#include <cstdint>

#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/ledger.h"
#include "tensortap/storage/removal_tally.h"

namespace tensortap::detail {

/// Counts in the ledger what a low disk keeps out, each record once however often the writer is
/// restarted. For that, a series' commit holds either refusals or rows, never both.
class Refusals {
 public:
  /// `ledger` must outlive it.
  explicit Refusals(Ledger& ledger) : ledger_(ledger) {}

  /// Whether an earlier writer has refused the piece at this place in the ring.
  [[nodiscard]] bool has(Series series, std::uint64_t position) const {
    return position < ledger_.refused_position[slot_of(series)];
  }
  /// For a later fragment, which goes the way of the first.
  [[nodiscard]] bool has_start_of(const Piece& piece) const {
    return std::ranges::find(ledger_.refused_in_part, piece.seq) != ledger_.refused_in_part.end();
  }
  [[nodiscard]] bool has_news(Series series) const noexcept {
    return (news_ >> slot_of(series) & 1U) != 0;
  }

  void add(std::uint64_t position, const Piece& piece) {
    news_ |= 1U << slot_of(piece.series);
    ledger_.refused_position[slot_of(piece.series)] = position + 1;
    std::erase(ledger_.refused_in_part, piece.seq);
    if (piece.offset + piece.bytes.size() < piece.total_size) {
      ledger_.refused_in_part.push_back(piece.seq);
      return;
    }
    ++ledger_.refused;
    tally_.add(piece.name, piece.mode, piece.kind, piece.step);
  }

  /// Completes the ledger. Returns whether it must be written.
  bool settle() {
    if (news_ == 0) return false;
    tally_.merge_into(ledger_.removed, refusal_reason);
    tally_ = {};
    news_ = 0;
    return true;
  }

 private:
  Ledger& ledger_;
  RemovalTally tally_;
  unsigned news_ = 0;  // a bit for each series
};

}  // namespace tensortap::detail
