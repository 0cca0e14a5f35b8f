#include "steps/call_counter.h"

#include <algorithm>
#include <new>
#include <ranges>

namespace tensortap::detail {
namespace {

constexpr std::size_t most_stretches = 32;

std::uint64_t distance(std::int64_t from, std::int64_t to) noexcept {
  return static_cast<std::uint64_t>(to) - static_cast<std::uint64_t>(from);
}

}  // namespace

void CallCounter::clear() noexcept {
  lock();
  calls_ = 0;
  history_.clear();
  busy_.clear(std::memory_order_release);
}

void CallCounter::move_to(std::uint32_t mode, std::int64_t step) noexcept {
  try {
    if (calls_ > 0) remember_current();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a revisit would count from 0
  }
  mode_ = mode;
  step_ = step;
  calls_ = 0;
  if (step > highest_step_) {
    highest_step_ = step;
    return;
  }
  for (const Stretch& stretch : history_) {
    if (stretch.mode == mode && stretch.first <= step && step <= stretch.last &&
        distance(stretch.first, step) % stretch.stride == 0) {
      calls_ = std::max(calls_, stretch.calls);
    }
  }
}

void CallCounter::remember_current() {
  for (Stretch& stretch : std::views::reverse(history_)) {
    if (stretch.mode != mode_ || stretch.calls != calls_ || step_ <= stretch.last) continue;
    const std::uint64_t stride = distance(stretch.last, step_);
    if (stride == stretch.stride || stretch.first == stretch.last) {
      stretch.stride = stride;
      stretch.last = step_;
      return;
    }
  }
  if (history_.size() >= most_stretches) merge_oldest();
  history_.push_back({.first = step_, .last = step_, .stride = 1, .mode = mode_, .calls = calls_});
}

void CallCounter::merge_oldest() noexcept {
  for (auto older = history_.begin(); older != history_.end(); ++older) {
    const auto newer = std::ranges::find(older + 1, history_.end(), older->mode, &Stretch::mode);
    if (newer == history_.end()) continue;
    older->first = std::min(older->first, newer->first);
    older->last = std::max(older->last, newer->last);
    older->stride = 1;
    older->calls = std::max(older->calls, newer->calls);
    history_.erase(newer);
    return;
  }
}

}  // namespace tensortap::detail
