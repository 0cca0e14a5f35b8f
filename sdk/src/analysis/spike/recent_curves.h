#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "analysis/step_reader.h"

namespace tensortap::detail {

/// The largest call in a stretch of steps.
struct RecentPoint {
  std::int64_t step = 0;
  std::uint32_t call = 0;
  std::uint32_t calls = 1;  ///< how many the stretch had
  double size = 0;          ///< a number's value, or a tensor's rms
  double least = 0;         ///< of any call
  Stats stats{};
};

/// By name, and then by step.
using RecentCurves = std::map<std::string, std::vector<RecentPoint>, std::less<>>;

inline constexpr std::uint64_t recent_points = 300;

/// Each name's finite sizes in `recent_points` stretches of `stride` steps that end with `step`.
/// `query` has a rank and a mode. Where a name has only whole tensors, it loads the latest of them,
/// and 1 GiB in all.
RecentCurves read_recent_curves(StepReader& steps, History& history, Query query, std::int64_t step,
                                std::uint64_t stride);

}  // namespace tensortap::detail
