#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "tensortap/capture/router.h"
#include "tensortap/outcome.h"

namespace tensortap {
class Listener;
}

namespace tensortap::detail {

/// Begins and ends steps, and runs what is due then. One thread at a time calls `begin` and `end`,
/// and any thread the rest.
class Stepper {
 public:
  Stepper(Routing& routing, Attempts& attempts) noexcept : routing_(routing), attempts_(attempts) {}

  /// What `Recorder::step` does. Returns the step's number.
  std::int64_t begin(std::optional<std::int64_t> step, std::string_view mode) noexcept;
  /// Ends the innermost step.
  void end() noexcept;
  /// `action` runs just before each step ends, while it can still take tensors, until `close`.
  void at_end(std::function<void()> action);
  /// Ends every step, for good.
  void close() noexcept;

  /// Where counting begins. It has no effect once a training step has begun.
  void set_first_step(std::int64_t step) noexcept;
  /// The number that `begin` would give a training step.
  std::int64_t next_training_step() noexcept;
  /// Promises a `note_update` for each of the optimizer's updates. Without that promise, every
  /// training step is taken to have had its update.
  void expect_updates() noexcept;
  /// Comes just after the update, inside its step, and calls the due listeners' `on_update`.
  void note_update() noexcept;

  Outcome trigger(std::string_view reason) noexcept;
  /// For an exception that is leaving the innermost step: keeps the window, if there is one.
  void note_exception(std::string_view description) noexcept;

 private:
  using Actions = std::vector<std::function<void()>>;

  void enter_training_step(std::int64_t step) noexcept;
  void call_listeners(void (Listener::*hook)(std::int64_t), std::string_view name) noexcept;
  Outcome add_trigger(std::string_view reason, bool exception) noexcept;

  Routing& routing_;
  Attempts& attempts_;
  std::mutex mutex_;
  std::shared_ptr<const Actions> end_actions_;
};

}  // namespace tensortap::detail
