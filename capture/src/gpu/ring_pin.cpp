#include "gpu/ring_pin.h"

#include <exception>

namespace tensortap::detail {
namespace {

template <typename Call>
bool succeeds(const Call& call) noexcept {
  try {
    return call();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

std::span<std::byte> RingPin::arena() const noexcept {
  return {memory_.regions().arena, std::size_t{memory_.regions().arena_units} * ring::unit};
}

bool RingPin::holds(const std::shared_ptr<CopyEngine>& engine) noexcept {
  State state = State::untried;
  if (!state_.compare_exchange_strong(state, State::pinning)) return state == State::pinned;
  if (succeeds([&] { return engine->pin(arena()); })) {
    engine_ = engine;
    state = State::pinning;
    return state_.compare_exchange_strong(state, State::pinned);
  }
  state_ = State::unavailable;
  warnings_.once("not pinned", [] {
    return "The GPU's driver would not pin the ring, so gpu.async_copy goes through other pinned "
           "memory, at the cost of one more copy on the host. A smaller ring.size may help.";
  });
  return false;
}

void RingPin::release(bool quiet) noexcept {
  const State state = state_.exchange(State::unavailable);
  if (state == State::untried || state == State::unavailable) return;
  const auto unpin = [&] { return !engine_->capturing() && engine_->unpin(arena()); };
  if (state == State::pinned && quiet && succeeds(unpin)) return;
  // The driver would send the trainer's own copies to that address into the ring's old pages.
  memory_.keep_addresses();
}

}  // namespace tensortap::detail
