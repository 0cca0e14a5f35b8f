#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <thread>
#include <vector>

namespace tensortap::detail {

/// Numbers one name's records within each step, and goes on counting when a step is entered
/// again. Memory is bounded: after a long irregular history the numbers of a step that is
/// revisited may skip, but they never repeat. Any thread may call it.
class CallCounter {
 public:
  std::uint32_t next(std::uint32_t mode, std::int64_t step) noexcept {
    lock();
    if (step != step_ || mode != mode_) move_to(mode, step);
    const std::uint32_t call = calls_++;
    busy_.clear(std::memory_order_release);
    return call;
  }

  /// Every step counts from 0 again.
  void clear() noexcept;

 private:
  /// Steps first, first + stride, ... last each had at least `calls` calls.
  struct Stretch {
    std::int64_t first;
    std::int64_t last;
    std::uint64_t stride;
    std::uint32_t mode;
    std::uint32_t calls;
  };

  // Held for a few instructions, and contended only by threads that record the same name.
  void lock() noexcept {
    while (busy_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void move_to(std::uint32_t mode, std::int64_t step) noexcept;
  void remember_current();
  void merge_oldest() noexcept;

  std::atomic_flag busy_;
  std::uint32_t mode_ = 0;
  std::uint32_t calls_ = 0;
  std::int64_t step_ = 0;
  std::int64_t highest_step_ = std::numeric_limits<std::int64_t>::min();
  std::vector<Stretch> history_;
};

}  // namespace tensortap::detail
