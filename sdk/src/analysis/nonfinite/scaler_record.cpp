#include "analysis/nonfinite/scaler_record.h"

#include <algorithm>
#include <utility>

#include "tensortap/core/tensor_role.h"

namespace tensortap::detail {

void ScalerRecord::hear(const ScannedRecord& record) {
  if (!record.value) return;
  if (record.name == scaler_scale) {
    scale_ = record.value;
    return;
  }
  const auto previous = std::exchange(last_verdict_, record.step);
  const bool was_skipping = std::exchange(skipping_, *record.value != 0);
  if (!skipping_) return;
  if (!was_skipping) streaks_.push_back({.after = previous, .first = record.step});
  Streak& streak = streaks_.back();
  streak.last = record.step;
  ++streak.skips;
  streak.hopeless = streak.hopeless || !(scale_.value_or(2) > 1);
}

bool ScalerRecord::excuses(std::int64_t step) const {
  if (!last_verdict_) return false;
  if (step > *last_verdict_) return true;
  const auto streak = std::ranges::lower_bound(streaks_, step, {}, &Streak::last);
  return streak != streaks_.end() && !streak->hopeless && (!streak->after || step > *streak->after);
}

}  // namespace tensortap::detail
