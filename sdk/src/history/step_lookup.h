#pragma once

#include <optional>
#include <vector>

#include "history/attempt_view.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/record.h"

// Questions about one name, mode and step, in one attempt. Each throws DamageError rather than
// answer from less than was stored.
namespace tensortap::detail {

/// The last rows of the records that are not hidden, oldest first.
std::vector<FoundRow> find_records(AttemptView& view, Kind kind, const Selection& selection);

/// The latest tensor of the highest call.
std::optional<FoundRow> find_latest(AttemptView& view, const Selection& selection);

// Merged over the calls, and computed from the tensors if only those were stored.
std::optional<Stats> find_stats(AttemptView& view, const Selection& selection);
bool add_histogram(AttemptView& view, const Selection& selection, BinCounts& bins);

inline void merge_into(std::optional<Stats>& total, const Stats& part) {
  if (total) {
    total->merge(part);
  } else {
    total = part;
  }
}

}  // namespace tensortap::detail
