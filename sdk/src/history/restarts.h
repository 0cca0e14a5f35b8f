#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "history/run_view.h"

namespace tensortap::detail {

/// An attempt, and those of a query's steps for which it speaks.
struct Stint {
  AttemptId id;
  StepRange steps;
};

/// The first step that an attempt has of what is asked for, if any.
using FirstStep = std::function<std::optional<std::int64_t>(AttemptView&)>;

/// One history for the whole job, by rank. A restart takes over, from its first step, from its own
/// rank's earlier attempts and from those of other ranks that had ended before it began. So the
/// shards of two launches never mix, even if the job has shrunk.
std::vector<Stint> find_stints(const RunView& run, RunView::Ranks ranks, StepRange steps,
                               const FirstStep& first_step);

}  // namespace tensortap::detail
