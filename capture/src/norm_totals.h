#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "site.h"

namespace tensortap::detail {

/// Adds up each NormListener's `__all__` over a step, also one that is entered again. Any thread
/// may call it.
class NormTotals {
 public:
  struct Result {
    Site* total;
    double norm;
    bool replaces;  ///< an earlier visit to this step gave one too
  };

  /// With `replaces`, `norm` takes the place of the one that `part` gave before in this step.
  void add(Site& total, std::uint32_t mode, std::int64_t step, const Site& part, double norm,
           bool replaces);

  /// The totals of `mode` that have changed since the last call.
  std::vector<Result> collect(std::uint32_t mode);

 private:
  // The squares of doubles need long double's range.
  struct Sum {
    Site* total = nullptr;
    std::int64_t step = 0;
    long double settled = 0;
    std::vector<long double> replaceable;  ///< by the part's number
    bool changed = false;
    bool given = false;
  };

  std::mutex mutex_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Sum> sums_;  ///< by mode and total's number
};

}  // namespace tensortap::detail
