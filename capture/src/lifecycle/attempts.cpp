#include "lifecycle/attempts.h"

#include <algorithm>
#include <utility>

namespace tensortap::detail {

Attempt::Attempt(std::unique_ptr<Session> opened, Routing& routing, const Host& host)
    : session(std::move(opened)),
      sender(*session, routing.texts, host, routing.warnings),
      devices(sender, session->memory(), routing.warnings),
      emitter(sender, routing.planner, devices, routing.warnings),
      steering(wire::mailbox_of(session->memory().regions()), sender.journal(), routing),
      budget(routing.planner, routing.sites, routing.steps, sender) {}

Attempts::Attempts(const std::filesystem::path& run, Routing& routing, const Host& host)
    : routing_(routing), host_(host) {
  add(std::make_unique<Session>(run, find_rank(host), routing.planner.settings_unlocked(), host,
                                routing.warnings));
  Session& session = *current().session;
  routing.training.resume_after(session.earlier_last_step());
  if (session.records()) return;
  life_ = Life::left_out;
  session.memory().detach();
}

void Attempts::add(std::unique_ptr<Session> session) {
  routing_.survey.save_in(session->names_file());
  current_ = &all_.emplace_back(std::move(session), routing_, host_);
}

std::chrono::nanoseconds Attempts::patience() const noexcept {
  // A timeout that is meant for single records would fail a healthy flush.
  return std::max<std::chrono::nanoseconds>(routing_.steps.plan().policy.timeout,
                                            std::chrono::seconds(2));
}

Attempt& Attempts::wait_for_next() noexcept {
  Attempt* next = nullptr;
  const auto wait = [&] {
    const std::scoped_lock lock(changing_);
    next = &all_.back();
  };
  routing_.warnings.guard("Capture failed", [&] {
    if (host_.run_blocking) host_.run_blocking(wait);
  });
  if (next == nullptr) wait();
  return *next;
}

void Attempts::roll_back() noexcept {
  Attempt& ending = current();
  const std::scoped_lock lock(changing_);
  bool ended = false;
  const auto end = [&] {
    ending.devices.close(patience());
    current_ = nullptr;
    finish(ending, "");
    ended = true;
    routing_.sites.forget_calls();
    routing_.steps.forget_ended_steps();
  };
  const bool opened = routing_.warnings.guard("Capture stops, since no new attempt can begin", [&] {
    const SettingsStack settings =
        routing_.planner.with_settings([](const SettingsStack& stack) { return stack; });
    add(std::make_unique<Session>(*ending.session, settings, routing_.warnings, end));
  });
  if (opened) return;
  // To go on in the old attempt would merge two passes over the same steps. It is not `closed`,
  // which would make the trainer's next call an error.
  life_ = Life::left_out;
  if (!ended) end();
  current_ = &ending;
}

void Attempts::finish(Attempt& attempt, std::string_view crash_cause) noexcept {
  routing_.survey.save();
  const bool finished = attempt.sender.back_pressure().finish(
      crash_cause.empty() ? RunState::finished : RunState::crashed, crash_cause, patience());
  attempt.sender.journal().close();
  attempt.session->release(finished);
}

void Attempts::close(std::string_view crash_cause) noexcept {
  Attempt& last = current();
  const bool was_open = life_.exchange(Life::closed) == Life::open;
  routing_.steps.go_quiet();
  if (was_open) finish(last, crash_cause);
}

void Attempts::close_after_fork() noexcept {
  life_ = Life::forked;
  routing_.steps.go_quiet_after_fork();
  all_.back().session->close_after_fork();
}

}  // namespace tensortap::detail
