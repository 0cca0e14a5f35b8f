#pragma once

#include <cstdint>
#include <string_view>

#include "routing/routing.h"
#include "transport/journal.h"

namespace tensortap::detail {

/// Carries out `tensortap set` and `peek`, as the writer hands them over. For the thread that
/// begins and ends steps, and between outermost steps only.
class Steering {
 public:
  Steering(wire::Mailbox& mailbox, Journal& journal, Routing& routing) noexcept
      : mailbox_(mailbox), journal_(journal), routing_(routing) {}

  void before_step(std::int64_t step, std::string_view mode) noexcept {
    if (mailbox_.orders_given.load(std::memory_order_acquire) > taken_) [[unlikely]] {
      take_order(step, mode);
    }
  }
  void after_step() noexcept {
    if (peeking_) [[unlikely]]
      end_peek();
  }

 private:
  void take_order(std::int64_t step, std::string_view mode) noexcept;
  void begin_peek(std::string_view name, std::string_view mode);
  void end_peek() noexcept;
  void reply(bool done, std::string_view message) noexcept;

  wire::Mailbox& mailbox_;
  Journal& journal_;
  Routing& routing_;
  std::uint64_t taken_ = 0;
  std::int64_t step_ = 0;
  std::uint32_t mode_ = 0;
  bool peeking_ = false;
};

}  // namespace tensortap::detail
