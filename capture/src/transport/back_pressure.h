#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>

#include "lifecycle/session.h"
#include "tensortap/core/clock.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/ringbuffer/ring_producer.h"
#include "tensortap/settings/settings.h"
#include "warnings.h"

namespace tensortap::detail {

struct FullPolicy {
  OnFull on_full = OnFull::block;
  std::chrono::nanoseconds timeout{};

  bool operator==(const FullPolicy&) const = default;
};

/// Every wait of the trainer for its writer, and the warnings about them. After one missed
/// deadline nothing waits again until the writer makes progress. Any thread may call it.
class BackPressure {
 public:
  BackPressure(Session& session, ring::Producer& producer, const Host& host, Warnings& warnings);

  /// Room that waits for a GPU is freed only by the trainer's own threads, so every wait here keeps
  /// calling `relieve`, which says whether any is left. Set it before anything records.
  void set_relief(std::function<bool()> relieve) { relieve_ = std::move(relieve); }
  /// Until none is left, or for `patience`.
  void wait_for_relief(std::chrono::nanoseconds patience) noexcept;

  /// For when `try_claim` has failed. If this fails too, it sets `reason`.
  [[gnu::noinline]] ring::Claim claim_when_full(ring::Request request, FullPolicy policy,
                                                wire::Reason& reason) noexcept;

  /// Whether all that was recorded is stored. Gives up after `patience` without progress.
  bool flush(std::chrono::nanoseconds patience) noexcept;
  /// Tells the writer that the run has ended, and says whether it finished.
  bool finish(RunState state, std::string_view cause, std::chrono::nanoseconds patience) noexcept;

  /// Also passes on the writer's other warnings. Three loads while all is well.
  void warn_if_cannot_store() noexcept {
    if (mailbox_.cannot_store.load(std::memory_order_acquire) != 0) warn_cannot_store();
    if (mailbox_.notices_given.load(std::memory_order_relaxed) !=
        notices_passed_on_.load(std::memory_order_relaxed)) {
      pass_on_notices();
    }
  }

 private:
  /// When the wait that missed its deadline began, unless the writer has made progress since.
  std::optional<Clock::time_point> stalled_since();
  void note_stall(std::uint32_t progress, Clock::time_point since);
  void note_wait(Clock::time_point began);
  /// Repeats `wait(progress)`, which sleeps briefly, until it returns true.
  bool while_progressing(std::chrono::nanoseconds patience,
                         const std::function<bool(std::uint32_t)>& wait);
  void run_blocking(const std::function<void()>& wait) noexcept;
  void warn_cannot_store() noexcept;
  void pass_on_notices() noexcept;
  /// Of the writer or the GPU, whichever missed the latest deadline.
  void warn_stalled(std::chrono::nanoseconds waited) noexcept;

  Session& session_;
  ring::Producer& producer_;
  wire::Mailbox& mailbox_;
  const Host& host_;
  Warnings& warnings_;
  std::function<bool()> relieve_ = [] { return false; };
  std::atomic<bool> gpu_stalled_ = false;
  std::atomic<std::uint8_t> notices_passed_on_ = 0;

  std::mutex mutex_;
  std::optional<Clock::time_point> stall_began_;
  std::uint32_t progress_at_stall_ = 0;
  // The waits that ended with room, over the last few seconds.
  Clock::time_point window_began_;
  Clock::time_point last_wait_ended_;
  Clock::duration waited_{};
  int waits_ = 0;
};

}  // namespace tensortap::detail
