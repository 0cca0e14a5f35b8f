#include "steps/step_stack.h"

#include <fmt/format.h>

#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

const Plan& idle_plan() {
  static const Plan plan{.enabled = false};
  return plan;
}

}  // namespace

StepStack::StepStack(Planner& planner, TextTable& texts) : planner_(planner), texts_(texts) {
  outside_ = {.plan = &planner_.plan(""), .mode = texts_.intern("train")};
  publish();
}

void StepStack::plan_step(Step& step) {
  if (!step.valid) return;
  const Plan* plan = &planner_.plan(step.mode);
  if (std::exchange(step.moment.plan, plan) != plan) step.skipped = 0;
  step.moment.due = step.moment.plan->due(step.moment.step, step.mode);
}

void StepStack::begin(std::int64_t number, std::string_view mode) {
  const std::scoped_lock lock(mutex_);
  ++unpushed_;
  Step& step = steps_.emplace_back();
  --unpushed_;
  step.moment = {.plan = &idle_plan(), .step = number, .token = ++tokens_};
  step.valid = false;
  try {
    auto known = mode_ids_.find(mode);
    if (known == mode_ids_.end()) {
      if (const Outcome verdict = check_name(mode); is_refusal(verdict)) {
        throw BadValueError(fmt::format("its mode is refused: {}", describe(verdict)));
      }
      known = mode_ids_.emplace(mode, 0).first;
    }
    last_mode_ = step.mode = mode;
    Moment& latest = latest_by_mode_[step.mode];
    if (latest.token != 0 && latest.step == number) step.moment.token = latest.token;
    latest = step.moment;
    step.valid = true;
    plan_step(step);
    if (known->second == 0 && step.moment.plan->enabled) {
      known->second = texts_.intern(mode);
      step.discovers = true;
    }
    step.moment.mode = known->second;
  } catch (...) {
    publish();
    throw;
  }
  publish();
}

void StepStack::end() noexcept {
  const std::scoped_lock lock(mutex_);
  if (unpushed_ > 0) {
    --unpushed_;
  } else if (!steps_.empty()) {
    steps_.pop_back();
  }
  publish();
}

void StepStack::replan() {
  const std::scoped_lock lock(mutex_);
  outside_.plan = &planner_.plan("");
  for (Step& step : steps_) {
    plan_step(step);
    if (step.valid && step.moment.mode == 0) step.moment.mode = texts_.intern(step.mode);
  }
  publish();
}

void StepStack::skip(ListenerSet listeners) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!steps_.empty()) steps_.back().skipped = listeners;
  publish();
}

std::optional<StepStack::Step> StepStack::innermost() const {
  const std::scoped_lock lock(mutex_);
  return steps_.empty() ? std::nullopt : std::optional(steps_.back());
}

std::optional<std::int64_t> StepStack::latest_step() const noexcept {
  const std::scoped_lock lock(mutex_);
  return latest_step_;
}

Moment StepStack::moment_of(std::uint64_t token) const noexcept {
  const std::scoped_lock lock(mutex_);
  const Moment& known = recent_[token % recent_.size()];
  return known.plan != nullptr ? known : outside_;
}

bool StepStack::has_had_window() const noexcept {
  const std::scoped_lock lock(mutex_);
  return has_had_window_;
}

bool StepStack::changes_mode(std::string_view mode) const {
  const std::scoped_lock lock(mutex_);
  return !last_mode_.empty() && last_mode_ != mode;
}

void StepStack::publish() noexcept {
  if (quiet_) return;
  const Moment& moment = steps_.empty() ? outside_ : steps_.back().moment;
  if (!steps_.empty() &&
      (moment.plan != last_selection_.plan || moment.due != last_selection_.due)) {
    last_selection_ = moment;
    ++selection_token_;
  }
  if (!steps_.empty()) {
    latest_step_ = moment.step;
    recent_[moment.token % recent_.size()] = moment;
  }
  has_had_window_ |= moment.plan->windows != 0;
  discovering_.store(!steps_.empty() && steps_.back().discovers, std::memory_order_relaxed);
  skipped_.store(steps_.empty() ? 0 : steps_.back().skipped, std::memory_order_relaxed);
  // A reader that sees any of the new parts also sees that the version has moved on.
  const std::uint64_t version = version_.load(std::memory_order_relaxed);
  version_.store(version + 1, std::memory_order_relaxed);
  step_.store(moment.step, std::memory_order_release);
  mode_.store(moment.mode, std::memory_order_release);
  token_.store(moment.token, std::memory_order_release);
  due_.store(moment.due, std::memory_order_release);
  plan_.store(moment.plan, std::memory_order_release);
  version_.store(version + 2, std::memory_order_release);
}

void StepStack::forget_ended_steps() noexcept {
  const std::scoped_lock lock(mutex_);
  latest_by_mode_.clear();
}

void StepStack::go_quiet() noexcept {
  const std::scoped_lock lock(mutex_);
  quiet_ = true;
  hide_step();
}

void StepStack::go_quiet_after_fork() noexcept {
  version_ = 0;  // the parent may have been publishing
  hide_step();
}

void StepStack::hide_step() noexcept {
  due_ = 0;
  token_ = 0;
  discovering_ = false;
  ++selection_token_;
}

}  // namespace tensortap::detail
