#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "run_view.h"
#include "step_values.h"

// Questions about one name and mode over many steps.
namespace tensortap::detail {

/// As Reader::series. More than one rank needs a `stat`.
Curve read_curve(const RunView& run, RunView::Ranks ranks, const Selection& selection,
                 std::string_view stat);

/// What Reader::stats gives along that curve. Only the `words` of Stats that have a bit are right.
StepValues<Stats> read_stats_curve(const RunView& run, RunView::Ranks ranks,
                                   const Selection& selection, unsigned words = ~0U);

/// Sorted. A damaged record counts if it still tells its name and step.
std::vector<std::int64_t> read_steps(const RunView& run, RunView::Ranks ranks,
                                     const Selection& selection, std::optional<Kind> kind);

}  // namespace tensortap::detail
