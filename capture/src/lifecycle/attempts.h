#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>

#include "gpu/device_queue.h"
#include "lifecycle/session.h"
#include "reducers/emitter.h"
#include "routing/budget.h"
#include "routing/routing.h"
#include "steps/steering.h"
#include "steps/window_clock.h"
#include "transport/sender.h"

namespace tensortap::detail {

/// All that belongs to one ring. A rollback makes it anew, as a restart would.
struct Attempt {
  Attempt(std::unique_ptr<Session> opened, Routing& routing, const Host& host);

  std::unique_ptr<Session> session;
  Sender sender;
  DeviceQueue devices;
  Emitter emitter;
  Steering steering;
  Budget budget;
  WindowClock window;
};

/// Opens a Recorder's attempts one after another, and ends them. Any thread may call it, but one
/// at a time those members that change it.
class Attempts {
 public:
  /// Opens the first. Throws Error, and then leaves nothing behind.
  Attempts(const std::filesystem::path& run, Routing& routing, const Host& host);

  [[nodiscard]] bool is_open() const noexcept { return life_ == Life::open; }
  [[nodiscard]] bool is_forked() const noexcept { return life_ == Life::forked; }
  [[nodiscard]] Outcome outcome_when_not_open() const noexcept {
    return life_ == Life::closed ? Outcome::closed : Outcome::skipped;
  }

  /// Waits while another thread is between two attempts. It stays valid after it has ended.
  [[nodiscard]] Attempt& current() noexcept {
    Attempt* attempt = current_.load(std::memory_order_acquire);
    return attempt != nullptr ? *attempt : wait_for_next();
  }
  /// How long `flush` and `close` wait without progress.
  [[nodiscard]] std::chrono::nanoseconds patience() const noexcept;

  /// Ends the current attempt and opens the next. If that fails, it warns and records no more.
  void roll_back() noexcept;
  void close(std::string_view crash_cause) noexcept;
  /// Safe between fork and exec.
  void close_after_fork() noexcept;

 private:
  enum class Life : std::uint8_t { open, closed, forked, left_out };

  void add(std::unique_ptr<Session> session);
  void finish(Attempt& attempt, std::string_view crash_cause) noexcept;
  [[gnu::noinline]] Attempt& wait_for_next() noexcept;

  Routing& routing_;
  const Host& host_;
  std::atomic<Life> life_ = Life::open;
  std::atomic<Attempt*> current_ = nullptr;
  /// Held between two attempts. Recursive, since a warning's handler may record.
  std::recursive_mutex changing_;
  std::list<Attempt> all_;  ///< ended ones stay, since a thread may still be inside one
};

}  // namespace tensortap::detail
