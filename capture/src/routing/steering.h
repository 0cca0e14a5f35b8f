#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "routing/planner.h"
#include "routing/step_stack.h"
#include "transport/sender.h"

namespace tensortap::detail {

/// Carries out `tensortap set` and `peek`, as the writer hands them over. For the thread that
/// begins and ends steps, and between outermost steps only.
class Steering {
 public:
  Steering(wire::Mailbox& mailbox, Planner& planner, StepStack& steps, Sender& sender) noexcept
      : mailbox_(mailbox), planner_(planner), steps_(steps), sender_(sender) {}

  void before_step(std::int64_t step, std::string_view mode) noexcept {
    if (mailbox_.orders_given.load(std::memory_order_acquire) > taken_) [[unlikely]] {
      take_order(step, mode);
    }
  }
  void after_step() noexcept {
    if (peeking_) [[unlikely]]
      end_peek();
  }

  /// Any thread may call it.
  void note_compiled() noexcept { compiled_ = true; }

 private:
  void take_order(std::int64_t step, std::string_view mode) noexcept;
  void begin_peek(std::string_view name, std::string_view mode);
  void end_peek() noexcept;
  void reply(bool done, std::string_view message) noexcept;

  wire::Mailbox& mailbox_;
  Planner& planner_;
  StepStack& steps_;
  Sender& sender_;
  std::uint64_t taken_ = 0;
  std::int64_t step_ = 0;
  std::uint32_t mode_ = 0;
  bool peeking_ = false;
  std::atomic<bool> compiled_ = false;
};

}  // namespace tensortap::detail
