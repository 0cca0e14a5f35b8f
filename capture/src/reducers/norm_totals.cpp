#include "reducers/norm_totals.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace tensortap::detail {

void NormTotals::add(Site& total, std::uint32_t mode, std::int64_t step, const Site& part,
                     double norm, const Late& late, bool replaces) {
  const std::scoped_lock lock(mutex_);
  Sum& sum = sums_[{mode, total.number}];
  if (sum.total == nullptr || sum.step != step) {
    sum.total = &total;
    sum.step = step;
    sum.settled = 0;
    std::ranges::fill(sum.replaceable, 0);
    sum.late_settled.clear();
    sum.late_replaceable.clear();
    sum.given = false;
  }
  const long double square = static_cast<long double>(norm) * norm;
  if (replaces) {
    if (part.number >= sum.replaceable.size()) sum.replaceable.resize(part.number + 1);
    sum.replaceable[part.number] = square;
    if (!sum.late_replaceable.empty()) sum.late_replaceable.erase(part.number);
    if (late) sum.late_replaceable[part.number] = late;
  } else {
    sum.settled += square;
    if (late) sum.late_settled.push_back(late);
  }
  sum.changed = true;
}

std::vector<NormTotals::Result> NormTotals::collect(std::uint32_t mode) {
  const std::scoped_lock lock(mutex_);
  std::vector<Result> results;
  // The sums are ordered by mode, so other modes cost nothing.
  const auto of_mode =
      std::ranges::subrange(sums_.lower_bound({mode, 0}), sums_.lower_bound({mode + 1, 0}));
  for (Sum& sum : std::views::values(of_mode)) {
    if (!std::exchange(sum.changed, false)) continue;
    const long double squares =
        std::accumulate(sum.replaceable.begin(), sum.replaceable.end(), sum.settled);
    std::vector<Late> late = sum.late_settled;
    for (const auto& [part, stats] : sum.late_replaceable) late.push_back(stats);
    results.push_back({.total = sum.total,
                       .squares = squares,
                       .late = std::move(late),
                       .replaces = std::exchange(sum.given, true)});
  }
  return results;
}

}  // namespace tensortap::detail
