#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/ledger.h"
#include "write/segment_sizing.h"

namespace tensortap::detail {

/// Neighbouring sealed segments of reducers' results, to be thinned into one.
struct ThinningPlan {
  Series series = Series::stats;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::uint64_t weight = 0;  ///< the bytes kept at their resolution; 0 if there is nothing to thin
};

/// Picks the oldest segments of whichever resolution takes the most room. So each resolution
/// gets a like share, and a curve is finer the more recent it is. Unless `newest_too`, it
/// leaves out the latest sealed segment.
ThinningPlan plan_thinning(const Ledger& ledger, Series series, const SegmentLimits& limits,
                           bool newest_too);

/// Keeps the steps that Survivors says. Writes the ledger.
void thin(const std::filesystem::path& attempt, Ledger& ledger, const ThinningPlan& plan,
          const SegmentLimits& limits, const Heartbeat& heartbeat);

}  // namespace tensortap::detail
