#include "steps/training_steps.h"

#include <algorithm>
#include <limits>

namespace tensortap::detail {
namespace {

std::int64_t step_after(std::int64_t step) noexcept {
  return step == std::numeric_limits<std::int64_t>::max() ? step : step + 1;
}

}  // namespace

void TrainingSteps::resume_after(std::optional<std::int64_t> last_step) noexcept {
  const std::scoped_lock lock(mutex_);
  last_of_earlier_attempts_ = last_step;
}

void TrainingSteps::set_first(std::int64_t step) noexcept {
  const std::scoped_lock lock(mutex_);
  first_ = step;
}

void TrainingSteps::expect_updates() noexcept {
  const std::scoped_lock lock(mutex_);
  updates_are_noted_ = true;
}

void TrainingSteps::note_update() noexcept {
  const std::scoped_lock lock(mutex_);
  highest_updated_ = highest_;
}

std::int64_t TrainingSteps::first() const noexcept {
  return first_.value_or(step_after(last_of_earlier_attempts_.value_or(-1)));
}

std::int64_t TrainingSteps::next() const noexcept {
  const std::scoped_lock lock(mutex_);
  return latest_ ? step_after(*latest_) : first();
}

std::int64_t TrainingSteps::current() const noexcept {
  const std::scoped_lock lock(mutex_);
  return latest_.value_or(first());
}

bool TrainingSteps::guesses_first() const noexcept {
  const std::scoped_lock lock(mutex_);
  return !latest_ && !first_ && last_of_earlier_attempts_;
}

TrainingSteps::Arrival TrainingSteps::enter(std::int64_t step) noexcept {
  const std::scoped_lock lock(mutex_);
  const bool visited = visits_.next(0, step) > 0;
  // An unset optional is below every step.
  const bool stored_earlier = last_of_earlier_attempts_ >= step;
  const bool updated = updates_are_noted_ ? highest_updated_ >= step : visited;
  Arrival arrival;
  if (!latest_) {
    if (stored_earlier) arrival.takes_over_until = last_of_earlier_attempts_;
  } else if (step != *latest_ && (updated || (step < *latest_ && stored_earlier && !visited))) {
    arrival = {.is_rollback = true, .takes_over_until = highest_};
    last_of_earlier_attempts_ = highest_;
    highest_ = highest_updated_ = std::nullopt;
    visits_.clear();
    visits_.next(0, step);
  }
  latest_ = step;
  highest_ = std::max(highest_, latest_);
  return arrival;
}

}  // namespace tensortap::detail
