#include "norm_totals.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tensortap::detail {

void NormTotals::add(Site& total, std::uint32_t mode, std::int64_t step, const Site& part,
                     double norm, bool replaces) {
  const std::scoped_lock lock(mutex_);
  Sum& sum = sums_[{mode, total.number}];
  if (sum.total == nullptr || sum.step != step) {
    sum.total = &total;
    sum.step = step;
    sum.settled = 0;
    std::ranges::fill(sum.replaceable, 0);
    sum.given = false;
  }
  const long double square = static_cast<long double>(norm) * norm;
  if (replaces) {
    if (part.number >= sum.replaceable.size()) sum.replaceable.resize(part.number + 1);
    sum.replaceable[part.number] = square;
  } else {
    sum.settled += square;
  }
  sum.changed = true;
}

std::vector<NormTotals::Result> NormTotals::collect(std::uint32_t mode) {
  const std::scoped_lock lock(mutex_);
  std::vector<Result> results;
  for (auto& [key, sum] : sums_) {
    if (key.first != mode || !std::exchange(sum.changed, false)) continue;
    const long double squares =
        std::accumulate(sum.replaceable.begin(), sum.replaceable.end(), sum.settled);
    results.push_back({.total = sum.total,
                       .norm = static_cast<double>(std::sqrt(squares)),
                       .replaces = std::exchange(sum.given, true)});
  }
  return results;
}

}  // namespace tensortap::detail
