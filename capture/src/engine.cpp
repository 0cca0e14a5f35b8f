#include "tensortap/capture/engine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <utility>

#include "lifecycle/attempts.h"
#include "lifecycle/open_engines.h"
#include "routing/routing.h"
#include "tensortap/error.h"

namespace tensortap::detail {

std::shared_ptr<Engine> Engine::open(const std::filesystem::path& path, const Listeners& listeners,
                                     const Config& config, const Host& host) {
  // A forked child leaks it: the thread, the mapping and the locks in it are the parent's.
  const auto destroy = [owner = ::getpid()](Engine* engine) {
    if (::getpid() != owner) return;
    engine->close("");
    delete engine;
  };
  std::shared_ptr<Engine> engine(new Engine(path, listeners, config, host), destroy);
  if (engine->attempts_->is_open()) add_open_engine(*engine);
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

Engine::Engine(const std::filesystem::path& path, const Listeners& listeners, const Config& config,
               const Host& host)
    : host_(until_exit(host)),
      routing_(std::make_unique<Routing>(config, specs_of(listeners), host_)),
      attempts_(std::make_unique<Attempts>(path, *routing_, host_)),
      router_(*routing_, *attempts_),
      taker_(*routing_, *attempts_),
      stepper_(*routing_, *attempts_) {
  if (!attempts_->is_open()) {
    closing_ = true;
    return;
  }
  for (const auto& [listener] : listeners) {
    const ListenerSpec& spec = listener->spec_;
    if (spec.type != ListenerType::custom) continue;
    routing_->custom.add(listener, spec.name.empty()
                                       ? fmt::format("for {}", fmt::join(spec.patterns, ", "))
                                       : spec.name);
    listener->engine_ = this;
  }
}

Engine::~Engine() = default;

std::filesystem::path Engine::attempt_folder() const {
  return attempts_->is_open() ? attempts_->current().session->location() : std::filesystem::path();
}

bool Engine::flush() noexcept {
  if (!attempts_->is_open()) return true;
  return attempts_->current().sender.back_pressure().flush(attempts_->patience());
}

Value Engine::get(std::string_view key) {
  if (attempts_->is_forked()) return routing_->planner.settings_unlocked().get(key, "");
  const auto step = routing_->steps.innermost();
  return routing_->planner.with_settings(
      [&](const SettingsStack& settings) { return settings.get(key, step ? step->mode : ""); });
}

void Engine::set(std::string_view key, const Value& value) {
  if (attempts_->is_forked()) return;
  routing_->planner.with_settings([&](SettingsStack& settings) { settings.set(key, value); });
  if (attempts_->is_open()) routing_->steps.replan();
}

std::function<void()> Engine::push_scope(const Value& overrides) {
  if (attempts_->is_forked()) return {};
  const auto scope = routing_->planner.with_settings(
      [&](SettingsStack& settings) { return settings.push_scope(overrides); });
  std::function<void()> pop = [self = shared_from_this(), scope] {
    if (self->attempts_->is_forked()) return;
    Routing& routing = *self->routing_;
    routing.planner.with_settings([&](SettingsStack& settings) { settings.pop_scope(scope); });
    if (!self->attempts_->is_open()) return;
    routing.warnings.guard("Settings were not restored", [&] { routing.steps.replan(); });
  };
  try {
    if (attempts_->is_open()) routing_->steps.replan();
  } catch (...) {
    pop();
    throw;
  }
  return pop;
}

void Engine::warn_once(std::string_view key, std::string_view message) noexcept {
  if (!attempts_->is_forked()) routing_->warnings.once(key, [&] { return message; });
}

void Engine::at_close(std::function<void()> action) {
  if (!attempts_->is_open()) return;
  const std::scoped_lock lock(mutex_);
  close_actions_.push_back(std::move(action));
}

void Engine::close(std::string_view crash_cause) noexcept {
  if (closing_.exchange(true)) return;
  wind_down(!crash_cause.empty());
  end_run(crash_cause);
}

void Engine::prepare_for_exit() noexcept {
  if (!closing_) wind_down(false);
}

void Engine::wind_down(bool crashed) noexcept {
  stepper_.close();
  std::vector<std::function<void()>> actions;
  {
    const std::scoped_lock lock(mutex_);
    actions.swap(close_actions_);
  }
  for (const auto& action : actions) routing_->warnings.guard("Removing hooks failed", action);
  if (!crashed) routing_->survey.end_run();
  attempts_->current().devices.close(attempts_->patience());
}

void Engine::close_at_exit(std::string_view crash_cause) noexcept {
  exiting_ = true;
  if (closing_.exchange(true)) return;
  Attempt& attempt = attempts_->current();
  attempt.devices.close(std::nullopt);
  routing_->warnings.guard("Capture at exit failed",
                           [&] { attempt.emitter.end_step(routing_->steps.now()); });
  end_run(crash_cause);
}

void Engine::end_run(std::string_view crash_cause) noexcept {
  for (const auto& listener : routing_->custom.all()) listener->engine_ = nullptr;
  attempts_->close(crash_cause);
  remove_open_engine(*this);
}

void Engine::silence_after_fork() noexcept {
  closing_ = true;
  attempts_->close_after_fork();
}

}  // namespace tensortap::detail
