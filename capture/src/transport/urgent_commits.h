#pragma once

#include <atomic>

#include "tensortap/capture/host.h"
#include "tensortap/core/clock.h"
#include "tensortap/ringbuffer/ring_producer.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

/// Gets the records of a step that went wrong into the store at once. Such a job often dies next,
/// and a scheduler may take the writer and the ring with it. Any thread may call it.
class UrgentCommits {
 public:
  UrgentCommits(const ring::Regions& ring, ring::Producer& producer, const Host& host)
      : header_(*ring.header), producer_(producer), host_(host) {}

  void ask() noexcept { asked_.store(true, std::memory_order_relaxed); }
  /// For a step's end, and after `log`. One load unless it was asked.
  void commit_if_asked(OnFull on_full) noexcept {
    if (asked_.load(std::memory_order_relaxed) && asked_.exchange(false)) commit(on_full);
  }

 private:
  /// Wakes the writer. Under `block` it also waits briefly, unless such waits have cost too much.
  [[gnu::noinline]] void commit(OnFull on_full) noexcept;

  const ring::Header& header_;
  ring::Producer& producer_;
  const Host& host_;
  std::atomic<bool> asked_ = false;
  const Clock::time_point began_ = Clock::now();
  std::atomic<Clock::rep> waited_ = 0;
};

}  // namespace tensortap::detail
