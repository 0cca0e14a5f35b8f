#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "history/restarts.h"
#include "query/step_values.h"

// Statistics and numbers of the tensor that the ranks hold together.
namespace tensortap::detail {

/// What becomes of a step that lacks a shard.
enum class Incomplete : std::uint8_t {
  fails,
  /// It is left out if the shard is still to come or retention has removed it, and else fails.
  fails_if_lost,
  is_left_out,
};

/// Merged over each step's calls.
StepValues<Stats> whole_stats(const RunView& run, std::span<const Stint> stints,
                              const Selection& selection, Incomplete incomplete);

/// Each step's highest call, where the whole is one number.
StepValues<double> whole_numbers(const RunView& run, std::span<const Stint> stints,
                                 const Selection& selection, Incomplete incomplete);

}  // namespace tensortap::detail
