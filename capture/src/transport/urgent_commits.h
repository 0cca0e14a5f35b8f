#pragma once

#include <atomic>

#include "tensortap/capture/host.h"
#include "tensortap/core/clock.h"
#include "tensortap/ringbuffer/ring_producer.h"

namespace tensortap::detail {

/// Gets the records of a step that went wrong into the store at once. Such a job often dies next,
/// and a scheduler may take the writer and the ring with it. Any thread may call it.
class UrgentCommits {
 public:
  UrgentCommits(const ring::Regions& ring, ring::Producer& producer, const Host& host)
      : header_(*ring.header), producer_(producer), host_(host) {}

  void ask_at_step_end() noexcept { asked_.store(true, std::memory_order_relaxed); }
  /// One load unless it was asked.
  void end_step() noexcept {
    if (asked_.load(std::memory_order_relaxed) && asked_.exchange(false)) commit();
  }

  /// Wakes the writer and waits briefly for it, unless such waits have cost too much already.
  [[gnu::noinline]] void commit() noexcept;

 private:
  const ring::Header& header_;
  ring::Producer& producer_;
  const Host& host_;
  std::atomic<bool> asked_ = false;
  const Clock::time_point began_ = Clock::now();
  std::atomic<Clock::rep> waited_ = 0;
};

}  // namespace tensortap::detail
