#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "gpu/late_result.h"
#include "routing/site.h"

namespace tensortap::detail {

/// Adds up each NormListener's `__all__` over a step, also one that is entered again. Any thread
/// may call it.
class NormTotals {
 public:
  struct Result {
    Site* total;
    long double squares;
    std::vector<Late> late;  ///< the parts whose squares are still to be added
    bool replaces;           ///< an earlier visit to this step gave one too
  };

  /// With `replaces`, `norm` takes the place of the one that `part` gave before in this step.
  /// With `late`, that gives the norm, and `norm` is 0.
  void add(Site& total, std::uint32_t mode, std::int64_t step, const Site& part, double norm,
           const Late& late, bool replaces);

  /// The totals of `mode` that have changed since the last call.
  std::vector<Result> collect(std::uint32_t mode);

 private:
  // The squares of doubles need long double's range.
  struct Sum {
    Site* total = nullptr;
    std::int64_t step = 0;
    long double settled = 0;
    std::vector<long double> replaceable;  ///< by the part's number
    std::vector<Late> late_settled;
    std::map<std::uint32_t, Late> late_replaceable;
    bool changed = false;
    bool given = false;
  };

  std::mutex mutex_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Sum> sums_;  ///< by mode and total's number
};

}  // namespace tensortap::detail
