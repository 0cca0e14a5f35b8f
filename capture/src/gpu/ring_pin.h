#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gpu/cuda/parcel.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "warnings.h"

namespace tensortap::detail {

/// The driver's hold on the ring's arena, taken at the first copy. Any thread may call it.
class RingPin {
 public:
  RingPin(ring::Memory& memory, Warnings& warnings) : memory_(memory), warnings_(warnings) {}

  /// Whether devices may copy straight into the arena.
  bool holds(const gpu::Gpu& device) noexcept;
  /// Unless the devices are `quiet`, the driver keeps the arena, and nothing else gets its address.
  void release(bool quiet) noexcept;

 private:
  enum class State : std::uint8_t { untried, pinning, pinned, unavailable };

  [[nodiscard]] std::span<std::byte> arena() const noexcept;

  ring::Memory& memory_;
  Warnings& warnings_;
  std::atomic<State> state_ = State::untried;
  const gpu::Gpu* device_ = nullptr;  ///< published by `pinned`
};

}  // namespace tensortap::detail
