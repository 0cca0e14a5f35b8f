#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "tensortap/storage/ledger.h"
#include "write/segment_sizing.h"

namespace tensortap::detail {

/// Neighbouring sealed segments of statistics or histograms, to be thinned into one.
struct ThinningPlan {
  Series series = Series::stats;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::uint64_t weight = 0;  ///< the bytes kept at their resolution; 0 if there is nothing to thin
};

/// Picks the oldest segments of whichever resolution takes the most room. So each resolution
/// gets a like share, and a curve is finer the more recent it is.
ThinningPlan plan_thinning(const Ledger& ledger, Series series, const SegmentLimits& limits);

/// Of each name's steps, keeps the first and last, those with a value that is not finite, and
/// from every 16 the first, the lowest and the highest. Writes the ledger.
void thin(const std::filesystem::path& attempt, Ledger& ledger, const ThinningPlan& plan,
          bool fsync);

}  // namespace tensortap::detail
