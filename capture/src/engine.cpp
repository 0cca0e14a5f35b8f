#include "engine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "lifecycle/open_engines.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

fs::path names_file(const Session& session) {
  return (session.rank() == 0 ? session.run() : session.folder()) / "available_tensor_names.txt";
}

}  // namespace

std::shared_ptr<Engine> Engine::open(const fs::path& path, const Listeners& listeners,
                                     const Config& config, const Host& host) {
  // A forked child leaks it: the thread, the mapping and the locks in it are the parent's.
  const auto destroy = [owner = ::getpid()](Engine* engine) {
    if (::getpid() != owner) return;
    engine->close("");
    delete engine;
  };
  std::shared_ptr<Engine> engine(new Engine(path, listeners, config, host), destroy);
  if (engine->is_open()) add_open_engine(*engine);
  return engine;
}

std::vector<ListenerSpec> Engine::specs_of(const Listeners& listeners) {
  std::vector<ListenerSpec> specs;
  for (const auto& [listener] : listeners) {
    if (!listener) throw BadValueError("a listener is null");
    if (listener->engine_ != nullptr) {
      throw BadValueError("a custom listener is in use by another Recorder. Give each its own.");
    }
    specs.push_back(listener->spec_);
  }
  return specs;
}

Host Engine::until_exit(const Host& host) {
  Host wrapped = host;
  if (host.warn) {
    wrapped.warn = [this, warn = host.warn](std::string_view message) {
      if (!exiting_) warn(message);
    };
  }
  if (host.run_blocking) {
    wrapped.run_blocking = [this, run = host.run_blocking](const std::function<void()>& wait) {
      exiting_ ? wait() : run(wait);
    };
  }
  return wrapped;
}

Engine::Engine(const fs::path& path, const Listeners& listeners, const Config& config,
               const Host& host)
    : host_(until_exit(host)),
      warnings_(host_.warn),
      planner_(config, specs_of(listeners), sites_, warnings_),
      session_(path, find_rank(host_), planner_.settings_unlocked(), host_, warnings_),
      sender_(session_, host_, warnings_),
      steps_(planner_, sender_.journal()),
      devices_(sender_, session_.memory(), warnings_),
      emitter_(sender_, planner_, devices_),
      custom_(warnings_),
      survey_(names_file(session_), warnings_),
      steering_(wire::mailbox_of(session_.memory().regions()), planner_, steps_, sender_),
      budget_(planner_, sites_, steps_, sender_) {
  if (!session_.records()) {
    life_ = Life::left_out;
    steps_.go_quiet();
    session_.memory().detach();
    return;
  }
  for (const auto& [listener] : listeners) {
    const ListenerSpec& spec = listener->spec_;
    if (spec.type != ListenerType::custom) continue;
    custom_.add(listener, spec.name.empty() ? fmt::format("for {}", fmt::join(spec.patterns, ", "))
                                            : spec.name);
    listener->engine_ = this;
  }
}

void Engine::begin_step(std::int64_t step, std::string_view mode) noexcept {
  if (!is_open()) return;
  if (steps_.token() != 0) {
    settle();
  } else {
    steering_.before_step(step, mode);
  }
  if (devices_.busy()) devices_.advance();
  // That flush is not worth a wait for the GPU.
  if (steps_.changes_mode(mode) && !devices_.busy()) {
    const FullPolicy policy = steps_.plan().policy;
    if (policy.on_full == OnFull::block) sender_.back_pressure().flush(patience());
  }
  guarded("A step records nothing", [&] {
    steps_.begin(step, mode);
    if (steps_.plan().max_overhead) budget_.begin_step();
    if ((steps_.due() & steps_.plan().windows) == 0) return;
    sender_.set_window_floor(
        window_.begin_step(steps_.now(), steps_.skipped(), sender_.next_seq()));
  });
  call_step_hook(&Listener::on_step_begin, "on_step_begin");
}

void Engine::call_step_hook(void (Listener::*hook)(std::int64_t), std::string_view name) noexcept {
  const Moment moment = steps_.now();
  ListenerSet left = moment.due & custom_.enabled();
  if (left != 0) left &= ~steps_.skipped();
  for (; left != 0; left &= left - 1) {
    const Budget::Meter meter(budget_, *moment.plan, left & -left);
    custom_.call(left & -left, name, [&](Listener& listener) { (listener.*hook)(moment.step); });
  }
}

void Engine::end_step() noexcept {
  if (!is_open() || steps_.token() == 0) return;
  std::shared_ptr<const Actions> actions;
  {
    const std::scoped_lock lock(mutex_);
    actions = step_end_actions_;
  }
  for (std::size_t index = 0; actions && index < actions->size(); ++index) {
    guarded("Capture at a step's end failed", (*actions)[index]);
  }
  const Moment moment = steps_.now();
  call_step_hook(&Listener::on_step_end, "on_step_end");
  if (!is_open()) return;  // one of those may have closed or forked
  guarded("Capture at a step's end failed", [&] {
    const Budget::Meter meter(budget_, *moment.plan, 0);
    emitter_.end_step(moment);
    if (devices_.busy()) devices_.advance();
    if (!steps_.surveying()) return;
    if (const auto step = steps_.innermost()) report_survey(*step);
  });
  steps_.end();
  if (steps_.token() == 0) steering_.after_step();
  sender_.back_pressure().warn_if_cannot_store();
}

void Engine::report_survey(const StepStack::Step& step) {
  static const ListenerSpec unasked_for = default_listener();
  survey_.save();
  const Plan& plan = *step.moment.plan;
  for (const ListenerSpec& listener : plan.listeners) {
    if (listener == unasked_for || (plan.peek != 0 && &listener == &plan.listeners.back()))
      continue;
    // Other modes may lack whole groups of names, such as gradients.
    const bool typical =
        listener.modes.empty() ? step.mode == "train" : listener.modes == std::vector{step.mode};
    if (typical) survey_.report_unmatched(listener, false);
    if (listener.modes.empty() || std::ranges::count(listener.modes, step.mode) > 0) {
      const std::scoped_lock lock(mutex_);
      surveyed_listeners_.push_back(listener);
    }
  }
}

std::chrono::nanoseconds Engine::patience() const noexcept {
  // A timeout that is meant for single records would fail a healthy flush.
  return std::max<std::chrono::nanoseconds>(steps_.plan().policy.timeout, 2s);
}

bool Engine::flush() noexcept {
  return !is_open() || (!devices_.paused() && sender_.back_pressure().flush(patience()));
}

Value Engine::get(std::string_view key) {
  if (life_ == Life::forked) return planner_.settings_unlocked().get(key, "");
  const auto step = steps_.innermost();
  return planner_.with_settings(
      [&](const SettingsStack& settings) { return settings.get(key, step ? step->mode : ""); });
}

void Engine::set(std::string_view key, const Value& value) {
  if (life_ == Life::forked) return;
  planner_.with_settings([&](SettingsStack& settings) { settings.set(key, value); });
  if (is_open()) steps_.replan();
}

std::function<void()> Engine::push_scope(const Value& overrides) {
  if (life_ == Life::forked) return {};
  const auto scope = planner_.with_settings(
      [&](SettingsStack& settings) { return settings.push_scope(overrides); });
  std::function<void()> pop = [self = shared_from_this(), scope] {
    if (self->life_ == Life::forked) return;
    self->planner_.with_settings([&](SettingsStack& settings) { settings.pop_scope(scope); });
    if (!self->is_open()) return;
    self->guarded("Settings were not restored", [&] { self->steps_.replan(); });
  };
  try {
    if (is_open()) steps_.replan();
  } catch (...) {
    pop();
    throw;
  }
  return pop;
}

void Engine::at_step_end(std::function<void()> action) {
  if (!is_open()) return;
  const std::scoped_lock lock(mutex_);
  // Replaced whole, so that a step's end runs them without the lock.
  auto actions = std::make_shared<Actions>(step_end_actions_ ? *step_end_actions_ : Actions());
  actions->push_back(std::move(action));
  step_end_actions_ = std::move(actions);
}

void Engine::at_close(std::function<void()> action) {
  if (!is_open()) return;
  const std::scoped_lock lock(mutex_);
  close_actions_.push_back(std::move(action));
}

void Engine::warn_once(std::string_view key, std::string_view message) noexcept {
  if (life_ != Life::forked) warnings_.once(key, [&] { return message; });
}

void Engine::warn_failure(const char* what, const char* error) noexcept {
  warnings_.once(what, [&] { return fmt::format("{}: {}", what, error); });
}

void Engine::close(std::string_view crash_cause) noexcept {
  if (!is_open() || closing_.exchange(true)) return;
  while (is_open() && steps_.token() != 0) end_step();

  Actions actions;
  std::shared_ptr<const Actions> no_longer_needed;
  std::vector<ListenerSpec> listeners;
  {
    const std::scoped_lock lock(mutex_);
    actions.swap(close_actions_);
    no_longer_needed.swap(step_end_actions_);
    listeners.swap(surveyed_listeners_);
  }
  for (const auto& action : actions) guarded("Removing hooks failed", action);
  if (crash_cause.empty()) {
    for (const ListenerSpec& listener : listeners) survey_.report_unmatched(listener, true);
  }
  devices_.close(patience());
  end_session(crash_cause);
}

void Engine::close_at_exit() noexcept {
  exiting_ = true;
  if (!is_open() || closing_.exchange(true)) return;
  devices_.close(std::nullopt);
  guarded("Capture at exit failed", [&] { emitter_.end_step(steps_.now()); });
  end_session("");
}

void Engine::end_session(std::string_view crash_cause) noexcept {
  const std::chrono::nanoseconds wait = patience();
  life_ = Life::closed;
  steps_.go_quiet();
  for (const auto& listener : custom_.all()) listener->engine_ = nullptr;
  survey_.save();
  const bool finished = sender_.back_pressure().finish(
      crash_cause.empty() ? RunState::finished : RunState::crashed, crash_cause, wait);
  sender_.journal().close();
  session_.release(finished);
  remove_open_engine(*this);
}

void Engine::silence_after_fork() noexcept {
  life_ = Life::forked;
  steps_.go_quiet();
  session_.close_after_fork();
}

}  // namespace tensortap::detail
