#include "tensortap/ringbuffer/ring_producer.h"

#include <array>

#include "futex.h"

namespace tensortap::detail::ring {

void Claim::abort_rest() noexcept {
  constexpr std::array<std::byte, label_size> blank{};
  while (*this) reserve(blank);
}

void Producer::wake_consumer() noexcept {
  ring_.header->doorbell.fetch_add(1);
  futex_wake_all(ring_.header->doorbell);
}

void Producer::wait_for_progress(std::uint32_t seen, std::chrono::nanoseconds timeout) noexcept {
  ring_.header->producers_asleep.fetch_add(1);
  futex_wait(ring_.header->progress, seen, timeout);
  ring_.header->producers_asleep.fetch_sub(1);
}

}  // namespace tensortap::detail::ring
