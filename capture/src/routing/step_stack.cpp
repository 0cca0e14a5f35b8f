#include "routing/step_stack.h"

#include <fmt/format.h>

#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

const Plan& idle_plan() {
  static const Plan plan{.enabled = false};
  return plan;
}

}  // namespace

StepStack::StepStack(Planner& planner, Journal& journal) : planner_(planner), journal_(journal) {
  outside_ = {.plan = &planner_.plan(""), .mode = journal_.intern("train")};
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
      known->second = journal_.intern(mode);
      step.surveys = true;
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
    if (step.valid && step.moment.mode == 0) step.moment.mode = journal_.intern(step.mode);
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

bool StepStack::has_had_window() const noexcept {
  const std::scoped_lock lock(mutex_);
  return has_had_window_;
}

bool StepStack::changes_mode(std::string_view mode) const {
  const std::scoped_lock lock(mutex_);
  return !last_mode_.empty() && last_mode_ != mode;
}

void StepStack::publish() noexcept {
  const Moment& moment = steps_.empty() ? outside_ : steps_.back().moment;
  if (!steps_.empty() &&
      (moment.plan != last_selection_.plan || moment.due != last_selection_.due)) {
    last_selection_ = moment;
    ++selection_token_;
  }
  if (!steps_.empty()) latest_step_ = moment.step;
  has_had_window_ |= moment.plan->windows != 0;
  step_.store(moment.step, std::memory_order_relaxed);
  mode_.store(moment.mode, std::memory_order_relaxed);
  token_.store(moment.token, std::memory_order_relaxed);
  surveying_.store(!steps_.empty() && steps_.back().surveys, std::memory_order_relaxed);
  skipped_.store(steps_.empty() ? 0 : steps_.back().skipped, std::memory_order_relaxed);
  due_.store(moment.due, std::memory_order_relaxed);
  plan_.store(moment.plan, std::memory_order_release);
}

void StepStack::go_quiet() noexcept {
  due_ = 0;
  token_ = 0;
  surveying_ = false;
  ++selection_token_;
}

}  // namespace tensortap::detail
