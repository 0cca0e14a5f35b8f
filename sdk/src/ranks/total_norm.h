#pragma once

#include <string_view>

#include "history/attempt_view.h"
#include "history/step_set.h"
#include "ranks/sums.h"

namespace tensortap::detail {

/// Whether `name` is a NormListener's `<listener>/__all__`.
bool is_total_norm(std::string_view name, const Share& share);

/// Adds to `whole` the norms that one attempt's totals were summed from, since only
/// those tell shards from replicas. Throws Error if some of them are missing.
void add_norms_of_totals(AttemptView& view, const Selection& totals, const StepSet& taken_over,
                         Whole<PointSum>& whole);

}  // namespace tensortap::detail
