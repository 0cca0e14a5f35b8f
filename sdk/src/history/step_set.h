#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {

/// Any set of steps, as ranges.
class StepSet {
 public:
  void add(StepRange steps) {
    if (steps.empty()) return;
    const auto apart = [](std::int64_t last, std::int64_t first) {
      return last < first && last + 1 < first;
    };
    const auto begin = std::ranges::partition_point(
        ranges_, [&](StepRange range) { return apart(range.last, steps.first); });
    auto end = begin;
    for (; end != ranges_.end() && !apart(steps.last, end->first); ++end) steps.include(*end);
    if (begin == end) return static_cast<void>(ranges_.insert(begin, steps));
    *begin = steps;
    ranges_.erase(begin + 1, end);
  }
  void add(const StepSet& other) {
    for (const StepRange range : other.ranges_) add(range);
  }

  /// Ascending, with a gap between each two.
  [[nodiscard]] std::span<const StepRange> ranges() const noexcept { return ranges_; }
  /// Each step, for a set that was made of single ones.
  [[nodiscard]] std::vector<std::int64_t> list() const {
    std::vector<std::int64_t> steps;
    for (const StepRange range : ranges_) {
      for (std::int64_t step = range.first; step < range.last; ++step) steps.push_back(step);
      steps.push_back(range.last);
    }
    return steps;
  }
  [[nodiscard]] bool holds(std::int64_t step) const noexcept {
    return !ranges_.empty() && from(step).holds(step);
  }
  [[nodiscard]] bool meets(StepRange steps) const noexcept {
    return from(steps.first).meets(steps);
  }
  /// The smallest range that has all of `steps` that are not in this set.
  [[nodiscard]] StepRange rest_of(StepRange steps) const noexcept {
    const StepRange low = from(steps.first);
    const StepRange high = from(steps.last);
    if (low.holds(steps.first) && low.holds(steps.last)) return StepRange::none();
    if (steps.empty()) return steps;
    return {low.holds(steps.first) ? low.last + 1 : steps.first,
            high.holds(steps.last) ? high.first - 1 : steps.last};
  }

 private:
  /// The first range that reaches `step`.
  [[nodiscard]] StepRange from(std::int64_t step) const noexcept {
    const auto found = std::ranges::lower_bound(ranges_, step, {}, &StepRange::last);
    return found == ranges_.end() ? StepRange::none() : *found;
  }

  std::vector<StepRange> ranges_;
};

}  // namespace tensortap::detail
