#include "tensortap/capture/stepper.h"

#include <fmt/format.h>

#include <utility>

#include "lifecycle/attempts.h"
#include "routing/routing.h"

namespace tensortap::detail {

void Stepper::set_first_step(std::int64_t step) noexcept {
  if (!attempts_.is_forked()) routing_.training.set_first(step);
}

void Stepper::expect_updates() noexcept {
  if (attempts_.is_open()) routing_.training.expect_updates();
}

void Stepper::note_update() noexcept {
  if (!attempts_.is_open()) return;
  routing_.training.note_update();
  call_listeners(&Listener::on_update, "on_update");
}

std::int64_t Stepper::next_training_step() noexcept {
  if (attempts_.is_forked()) return 0;
  const std::int64_t step = routing_.training.next();
  if (routing_.training.guesses_first()) {
    routing_.warnings.once("first_step", [&] {
      return fmt::format(
          "This run's earlier launches ended at step {}, so counting goes on at {}. If the job "
          "resumes from an earlier checkpoint, give that step as first_step.",
          step - 1, step);
    });
  }
  return step;
}

void Stepper::enter_training_step(std::int64_t step) noexcept {
  const TrainingSteps::Arrival arrival = routing_.training.enter(step);
  if (arrival.is_rollback && attempts_.is_open()) attempts_.roll_back();
  if (!attempts_.is_open()) return;
  attempts_.current().session->note_train_step(step);
  if (!arrival.takes_over_until) return;
  const char* event = arrival.is_rollback ? "went back to" : "restarted at";
  routing_.warnings.once(event, [&] {
    const std::int64_t last = *arrival.takes_over_until;
    const auto count = static_cast<std::uint64_t>(last) - static_cast<std::uint64_t>(step) + 1;
    return fmt::format(
        "Training {} step {}, so attempt {} takes over {} stored step{}, up to step {}. Give the "
        "Reader an earlier `attempt` to read those.{}",
        event, step, attempts_.current().session->attempt(), count, count == 1 ? "" : "s", last,
        arrival.is_rollback ? " To count on across epochs, call step() with no number." : "");
  });
}

std::int64_t Stepper::begin(std::optional<std::int64_t> given, std::string_view mode) noexcept {
  // A rank that records nothing counts all the same, since its loop may act on the number.
  if (attempts_.is_forked()) return given.value_or(0);
  StepStack& steps = routing_.steps;
  const bool trains = mode == "train";
  const bool outermost = steps.token() == 0;
  const std::int64_t step = given    ? *given
                            : trains ? next_training_step()
                                     : routing_.training.current();
  if (trains && outermost) enter_training_step(step);
  if (!attempts_.is_open()) return step;

  Attempt& attempt = attempts_.current();
  if (outermost) {
    attempt.steering.before_step(step, mode);
  } else {
    routing_.warnings.guard("Capture failed", [&] { attempt.emitter.flush_pending(); });
  }
  attempt.devices.poll();
  // That flush is not worth a wait for the GPU.
  if (steps.changes_mode(mode) && !attempt.devices.busy() &&
      steps.plan().policy.on_full == OnFull::block) {
    attempt.sender.back_pressure().flush(attempts_.patience());
  }
  routing_.warnings.guard("A step records nothing", [&] {
    steps.begin(step, mode);
    if (steps.plan().max_overhead) attempt.budget.begin_step();
    const Moment moment = steps.now();
    if ((moment.due & moment.plan->windows) == 0) return;
    attempt.sender.set_window_floor(
        attempt.window.begin_step(moment, steps.skipped(), attempt.sender.next_seq()));
  });
  call_listeners(&Listener::on_step_begin, "on_step_begin");
  return step;
}

void Stepper::call_listeners(void (Listener::*hook)(std::int64_t), std::string_view name) noexcept {
  const Moment moment = routing_.steps.now();
  ListenerSet left = moment.due & routing_.custom.enabled();
  if (left != 0) left &= ~routing_.steps.skipped();
  for (; left != 0; left &= left - 1) {
    const Budget::Meter meter(attempts_.current().budget, *moment.plan, left & -left);
    routing_.custom.call(left & -left, name,
                         [&](Listener& listener) { (listener.*hook)(moment.step); });
  }
}

void Stepper::end() noexcept {
  StepStack& steps = routing_.steps;
  if (!attempts_.is_open() || steps.token() == 0) return;
  std::shared_ptr<const Actions> actions;
  {
    const std::scoped_lock lock(mutex_);
    actions = end_actions_;
  }
  for (std::size_t index = 0; actions && index < actions->size(); ++index) {
    routing_.warnings.guard("Capture at a step's end failed", (*actions)[index]);
  }
  const Moment moment = steps.now();
  call_listeners(&Listener::on_step_end, "on_step_end");
  if (!attempts_.is_open()) return;  // one of those may have closed or forked
  Attempt& attempt = attempts_.current();
  routing_.warnings.guard("Capture at a step's end failed", [&] {
    const Budget::Meter meter(attempt.budget, *moment.plan, 0);
    attempt.emitter.end_step(moment);
    attempt.devices.poll();
    if (!steps.is_discovery_step()) return;
    if (const auto step = steps.innermost()) routing_.survey.end_step(*moment.plan, step->mode);
  });
  attempt.sender.urgent_commits().commit_if_asked(moment.plan->policy.on_full);
  steps.end();
  if (steps.token() == 0) attempt.steering.after_step();
  attempt.sender.back_pressure().warn_if_cannot_store();
}

void Stepper::at_end(std::function<void()> action) {
  if (!attempts_.is_open()) return;
  const std::scoped_lock lock(mutex_);
  // Replaced whole, so that a step's end runs them without the lock.
  auto actions = std::make_shared<Actions>(end_actions_ ? *end_actions_ : Actions());
  actions->push_back(std::move(action));
  end_actions_ = std::move(actions);
}

void Stepper::close() noexcept {
  while (attempts_.is_open() && routing_.steps.token() != 0) end();
  std::shared_ptr<const Actions> freed_outside_the_lock;
  const std::scoped_lock lock(mutex_);
  freed_outside_the_lock.swap(end_actions_);
}

Outcome Stepper::add_trigger(std::string_view reason, bool exception) noexcept {
  Sender& sender = attempts_.current().sender;
  const std::optional<std::int64_t> step = routing_.steps.latest_step();
  const wire::TriggerEntry entry{.seq = sender.next_seq(),
                                 .step = step.value_or(0),
                                 .has_step = step ? 1U : 0U,
                                 .is_exception = exception ? 1U : 0U};
  if (sender.journal().add_trigger(entry, reason)) return Outcome::recorded;
  routing_.warnings.once("triggers", [] {
    return "There have been thousands of triggers, or /dev/shm is full, so further ones from this "
           "process are ignored. An alert or a crash still keeps the window.";
  });
  return Outcome::dropped;
}

Outcome Stepper::trigger(std::string_view reason) noexcept {
  if (!attempts_.is_open()) return attempts_.outcome_when_not_open();
  if (!routing_.steps.has_had_window()) {
    routing_.warnings.once("no window", [] {
      return "A trigger has no tensors to keep without a WindowListener. Add one.";
    });
  }
  return add_trigger(reason, false);
}

void Stepper::note_exception(std::string_view description) noexcept {
  if (!attempts_.is_open()) return;
  attempts_.current().sender.urgent_commits().ask();
  if (routing_.steps.has_had_window()) add_trigger(description, true);
}

}  // namespace tensortap::detail
