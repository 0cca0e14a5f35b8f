#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "history/run_view.h"
#include "query/step_values.h"
#include "ranks/whole_curve.h"

// Questions about one name and mode over many steps.
namespace tensortap::detail {

/// As Reader::series, for the first of `ranks` and for all of them.
Curve read_curve(const RunView& run, RunView::Ranks ranks, const Selection& selection,
                 std::string_view stat);
Curve read_whole_curve(const RunView& run, RunView::Ranks ranks, const Selection& selection,
                       std::string_view stat, Incomplete incomplete);

/// What Reader::stats gives along either curve, without the steps that lack a shard.
StepValues<Stats> read_stats_curve(const RunView& run, RunView::Ranks ranks,
                                   const Selection& selection, bool whole);

/// Sorted. A damaged record counts if it still tells its name and step.
std::vector<std::int64_t> read_steps(const RunView& run, RunView::Ranks ranks,
                                     const Selection& selection, std::optional<Kind> kind);

}  // namespace tensortap::detail
