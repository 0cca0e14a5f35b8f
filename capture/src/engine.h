#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "lifecycle/session.h"
#include "reducers/emitter.h"
#include "routing/budget.h"
#include "routing/custom_listeners.h"
#include "routing/name_survey.h"
#include "routing/planner.h"
#include "routing/site_table.h"
#include "routing/steering.h"
#include "routing/step_stack.h"
#include "routing/window_clock.h"
#include "tensortap/capture/hooks.h"
#include "tensortap/listener.h"
#include "transport/sender.h"
#include "warnings.h"

namespace tensortap::detail {

/// What stands behind a Recorder and its hooks, which share it: it checks each call, and hands it
/// to the part whose job it is. engine.cpp has its life and steps, engine_devices.cpp the GPU's
/// tensors, and engine_recording.cpp the rest.
class Engine final : public Hooks, public std::enable_shared_from_this<Engine> {
 public:
  static std::shared_ptr<Engine> open(const std::filesystem::path& path, const Listeners& listeners,
                                      const Config& config, const Host& host);

  Outcome record(std::string_view name, const TensorView& tensor) noexcept;
  Outcome log(std::string_view name, const TensorView& value,
              std::optional<std::int64_t> step) noexcept;
  bool flush() noexcept;
  Outcome trigger(std::string_view reason) noexcept;

  Value get(std::string_view key);
  void set(std::string_view key, const Value& value);
  /// Returns what ends the scope.
  std::function<void()> push_scope(const Value& overrides);

  /// Calls nothing of the host's or the user's, which may be gone by now.
  void close_at_exit() noexcept;
  /// Safe between fork and exec.
  void silence_after_fork() noexcept;

  Site* site(std::string_view name) noexcept override;
  std::uint8_t wanted(Site& site) noexcept override;
  bool any_due() const noexcept override { return steps_.due() != 0 || steps_.surveying(); }
  bool may_want(std::string_view prefix) const noexcept override {
    return steps_.plan().may_want(steps_.due(), prefix);
  }
  bool selected(Site& site) noexcept override;
  bool may_select(std::string_view prefix) const noexcept override {
    return steps_.plan().enabled && steps_.plan().may_want(~ListenerSet{0}, prefix);
  }
  std::uint64_t step_token() const noexcept override { return steps_.token(); }
  std::uint64_t selection_token() const noexcept override { return steps_.selection_token(); }
  std::uint32_t next_call(Site& site) noexcept override;
  Outcome take(Site& site, const TensorView& tensor, Take take) noexcept override;
  Outcome take(Site& site, const SparseView& tensor, Take take) noexcept override;
  bool take_on_device(Site& site, DeviceTensor& tensor, Take take) noexcept override;
  std::optional<Outcome> log_on_device(std::string_view name, DeviceTensor& value,
                                       std::optional<std::int64_t> step) noexcept override;
  void prepare_and_take(Site& site, Take take, const std::function<void()>& work) override;
  void skip(Site& site, std::string_view why, Take take) noexcept override;
  void give_weights(Site& site, const TensorView& weights) noexcept override;
  void settle() noexcept override;
  void set_attributes(Site& site, std::string_view json) noexcept override;
  bool surveying() const noexcept override { return steps_.surveying(); }
  void announce(Site& site, std::string_view dtype,
                std::span<const std::int64_t> shape) noexcept override;
  void at_step_end(std::function<void()> action) override;
  void at_close(std::function<void()> action) override;
  void note_compiled() noexcept override { steering_.note_compiled(); }
  void warn_once(std::string_view key, std::string_view message) noexcept override;
  void begin_step(std::int64_t step, std::string_view mode) noexcept override;
  void end_step() noexcept override;
  void note_exception(std::string_view description) noexcept override;
  void close(std::string_view crash_cause) noexcept override;

 private:
  enum class Life : std::uint8_t { open, closed, forked, left_out };
  using Actions = std::vector<std::function<void()>>;

  Engine(const std::filesystem::path& path, const Listeners& listeners, const Config& config,
         const Host& host);
  static std::vector<ListenerSpec> specs_of(const Listeners& listeners);
  Host until_exit(const Host& host);

  [[nodiscard]] bool is_open() const noexcept { return life_ == Life::open; }
  [[nodiscard]] Outcome outcome_when_not_open() const noexcept {
    return life_ == Life::closed ? Outcome::closed : Outcome::skipped;
  }
  /// How long `flush` and `close` wait without progress.
  [[nodiscard]] std::chrono::nanoseconds patience() const noexcept;

  /// Runs `work`. If that throws, it warns once and returns false.
  template <typename Work>
  bool guarded(const char* what, const Work& work) noexcept {
    try {
      work();
      return true;
    } catch (const std::exception& error) {
      warn_failure(what, error.what());
    } catch (...) {
      warn_failure(what, "an unknown exception");
    }
    return false;
  }
  void warn_failure(const char* what, const char* error) noexcept;

  /// Checks a call of `log`, and has `store(site, moment)` do the rest.
  template <typename Store>
  Outcome log_with(std::string_view name, std::optional<std::int64_t> step,
                   const Store& store) noexcept {
    Outcome outcome = Outcome::too_many_names;
    guarded("Capture failed", [&] {
      const SiteTable::Found found = sites_.find_or_add(name);
      Moment moment = steps_.now();
      if (found.site == nullptr) {
        outcome = found.refusal;
      } else if (!step && moment.token == 0) {
        outcome = Outcome::no_step;
      } else if (!moment.plan->enabled) {
        outcome = Outcome::skipped;
      } else {
        moment.step = step.value_or(moment.step);
        const Budget::Meter meter(budget_, *moment.plan, 0);
        outcome = store(*found.site, moment);
      }
    });
    return is_open() ? outcome : outcome_when_not_open();
  }
  void warn_of_graph(std::string_view name) noexcept;

  Outcome take_source(Site& site, const Source& source, Take take) noexcept;
  Outcome serve_listeners(Site& site, const Source& source, const Moment& moment,
                          Take take) noexcept;
  void call_step_hook(void (Listener::*hook)(std::int64_t), std::string_view name) noexcept;
  Outcome refuse(Site& site, Outcome refusal, Take take) noexcept;
  Outcome add_trigger(std::string_view reason, bool exception) noexcept;
  void report_survey(const StepStack::Step& step);
  void end_session(std::string_view crash_cause) noexcept;

  std::atomic<Life> life_ = Life::open;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> exiting_ = false;
  Host host_;
  Warnings warnings_;
  SiteTable sites_;
  Planner planner_;
  Session session_;
  Sender sender_;
  StepStack steps_;
  DeviceQueue devices_;
  Emitter emitter_;
  CustomListeners custom_;
  NameSurvey survey_;
  WindowClock window_;
  Steering steering_;
  Budget budget_;

  std::mutex mutex_;
  std::shared_ptr<const Actions> step_end_actions_;
  Actions close_actions_;
  std::vector<ListenerSpec> surveyed_listeners_;
};

}  // namespace tensortap::detail
