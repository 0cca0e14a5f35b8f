#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "history/attempt_view.h"
#include "ranks/coverage.h"

namespace tensortap::detail {

/// What one record adds to the tensor that the ranks hold together.
struct Portion {
  std::int64_t step = 0;
  std::uint32_t call = 0;
  Coverage::Claim claim;
  bool norm = false;  ///< `stats` are those of one number, whose square adds up over the parts
  Stats stats;
};

enum class Reading : std::uint8_t {
  statistics,
  /// Loads no tensor. One that is not a number gets a `count` other than 1, and nothing else.
  numbers,
};

/// Visits one attempt's portions of the selected name, a step at a time. A NormListener's `__all__`
/// gives the norms that it was summed from, since only those tell shards from replicas.
void read_portions(AttemptView& view, const Selection& selection, Reading reading,
                   Coverage& coverage, const std::function<void(std::span<const Portion>)>& visit);

}  // namespace tensortap::detail
