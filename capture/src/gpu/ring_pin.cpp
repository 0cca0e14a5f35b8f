#include "gpu/ring_pin.h"

#include "gpu/cuda/gpu.h"

namespace tensortap::detail {

std::span<std::byte> RingPin::arena() const noexcept {
  return {memory_.regions().arena, std::size_t{memory_.regions().arena_units} * ring::unit};
}

bool RingPin::holds(const gpu::Gpu& device) noexcept {
  State state = State::untried;
  if (!state_.compare_exchange_strong(state, State::pinning)) return state == State::pinned;
  if (device.pin(arena())) {
    device_ = &device;
    state = State::pinning;
    return state_.compare_exchange_strong(state, State::pinned);
  }
  state_ = State::unavailable;
  warnings_.once("not pinned", [] {
    return "The GPU's driver would not pin the ring, so whole tensors go through other pinned "
           "memory, at the cost of one more copy on the host. A smaller ring.size may help.";
  });
  return false;
}

void RingPin::release(bool quiet) noexcept {
  const State state = state_.exchange(State::unavailable);
  if (state == State::untried || state == State::unavailable) return;
  if (state == State::pinned && quiet && !device_->has_failed() && device_->unpin(arena())) return;
  // The driver would send the trainer's own copies to that address into the ring's old pages.
  memory_.keep_addresses();
}

}  // namespace tensortap::detail
