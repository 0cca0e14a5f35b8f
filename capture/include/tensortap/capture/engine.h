#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "tensortap/capture/attention.h"
#include "tensortap/capture/host.h"
#include "tensortap/capture/router.h"
#include "tensortap/capture/stepper.h"
#include "tensortap/capture/taker.h"
#include "tensortap/config.h"
#include "tensortap/listener.h"

namespace tensortap::detail {

/// What stands behind a Recorder and its hooks, which share it. It opens and closes the run and
/// changes its settings; its parts do the rest. Any thread may call any member.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  static std::shared_ptr<Engine> open(const std::filesystem::path& path, const Listeners& listeners,
                                      const Config& config, const Host& host);

  [[nodiscard]] Router& router() noexcept { return router_; }
  [[nodiscard]] Taker& taker() noexcept { return taker_; }
  [[nodiscard]] Stepper& stepper() noexcept { return stepper_; }
  [[nodiscard]] Attention attention() noexcept { return {*routing_, *attempts_}; }

  /// Tells the masks of a module's call, once they are taken, of another input of that call. Only
  /// that shows whether a mask is longer than the call's sequence.
  void note_input(std::string_view name, std::span<const std::int64_t> shape) noexcept;

  Value get(std::string_view key);
  void set(std::string_view key, const Value& value);
  /// Returns what ends the scope.
  std::function<void()> push_scope(const Value& overrides);

  /// Warns, unless a warning with this `key` was given before.
  void warn_once(std::string_view key, std::string_view message) noexcept;

  /// Where this attempt was begun, or nothing once it has ended or if this rank records nothing.
  [[nodiscard]] std::filesystem::path attempt_folder() const;

  bool flush() noexcept;
  /// `action` runs once, at `close`.
  void at_close(std::function<void()> action);
  /// With a `crash_cause`, the run's state becomes `crashed`.
  void close(std::string_view crash_cause) noexcept;
  /// Does the part of `close` that needs the host, and leaves the rest to `close_at_exit`.
  void prepare_for_exit() noexcept;
  /// Calls nothing of the host's or the user's, which may be gone by now.
  void close_at_exit(std::string_view crash_cause = {}) noexcept;
  /// Safe between fork and exec.
  void silence_after_fork() noexcept;

 private:
  Engine(const std::filesystem::path& path, const Listeners& listeners, const Config& config,
         const Host& host);
  ~Engine();
  static std::vector<ListenerSpec> specs_of(const Listeners& listeners);
  Host until_exit(const Host& host);
  void wind_down(bool crashed) noexcept;
  void end_run(std::string_view crash_cause) noexcept;

  std::atomic<bool> closing_ = false;
  std::atomic<bool> exiting_ = false;
  Host host_;
  std::unique_ptr<Routing> routing_;
  std::unique_ptr<Attempts> attempts_;
  Router router_;
  Taker taker_;
  Stepper stepper_;

  std::mutex mutex_;
  std::vector<std::function<void()>> close_actions_;
};

}  // namespace tensortap::detail
