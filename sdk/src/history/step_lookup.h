#pragma once

#include <optional>
#include <vector>

#include "history/attempt_view.h"

// The rows of one name and mode in one attempt, at one step or a few. Each function throws
// DamageError rather than answer from less than was stored.
namespace tensortap::detail {

/// The last rows of the records that are not replaced, oldest first.
std::vector<FoundRow> find_records(AttemptView& view, Kind kind, const Selection& selection);

/// The latest record of the highest call.
std::optional<FoundRow> find_latest(AttemptView& view, Kind kind, const Selection& selection);

}  // namespace tensortap::detail
