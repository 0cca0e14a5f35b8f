#pragma once

#include <cstdint>
#include <optional>

#include "tensortap/storage/ledger.h"

namespace tensortap::detail {

/// The most that one segment may take, unless a single piece needs more.
struct SegmentLimits {
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  std::uint64_t compact_rows = 0;  ///< several blocks of `rows`
};

/// `share` is this rank's part of store.max_size.
SegmentLimits segment_limits(std::uint64_t memory_limit, std::optional<std::uint64_t> share);

/// Room for a few times the traffic that `previous` took, and at least for `needed`. Starting
/// small keeps a small run small, since sealing trims only the last dataset.
Extents next_capacity(Series series, const LedgerEntry* previous, const Extents& needed,
                      const SegmentLimits& limits);

}  // namespace tensortap::detail
