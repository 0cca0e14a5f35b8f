#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "tensortap/ringbuffer/ring_layout.h"

namespace tensortap::detail::ring {

/// One position of the ring, as the consumer found it.
struct Entry {
  std::uint64_t position = 0;  ///< counts from the ring's creation and never wraps
  /// A descriptor that points outside the arena is `aborted`.
  State state = State::unwritten;
  std::array<std::byte, label_size> label{};  ///< for `reserved` and `committed`
  std::span<const std::byte> payload{};       ///< for `committed`; valid until it is released
};

/// The consumer's side of a ring. It trusts nothing that it reads there. One thread.
class Consumer {
 public:
  /// Starts after what was last released, also by a consumer that has since died.
  explicit Consumer(const Regions& ring) noexcept;

  /// The next entry, if it is committed or aborted.
  std::optional<Entry> next() noexcept;
  /// The next entry in whatever state, for when the producers will never finish it.
  std::optional<Entry> next_even_if_unfinished() noexcept;

  /// Hands back the room of all that was read, up to the first unfinished entry.
  void release() noexcept;
  /// Goes back to the first entry that was not released.
  void rewind() noexcept;

  /// The position of the next entry, and the one after the last that producers have claimed.
  [[nodiscard]] std::uint64_t position() const noexcept { return position_; }
  [[nodiscard]] std::uint64_t claimed() const noexcept;
  /// From 0 to 1, of the arena or the descriptors, whichever is fuller.
  [[nodiscard]] double fill() const noexcept;
  [[nodiscard]] bool producer_waits() const noexcept;

  /// Read it before looking for work, and pass it to `sleep`, so that no wake-up is missed.
  [[nodiscard]] std::uint32_t doorbell() const noexcept { return ring_.header->doorbell.load(); }
  void sleep(std::uint32_t doorbell, std::chrono::nanoseconds timeout) noexcept;
  /// The same, but only while nothing is claimed beyond `position`.
  void sleep_while_empty(std::uint32_t doorbell, std::chrono::nanoseconds timeout) noexcept;
  /// Wakes the producers that wait, to look at the ring and the mailbox again.
  void report_progress() noexcept;

 private:
  [[nodiscard]] Entry peek() noexcept;
  void pass(const Entry& entry) noexcept;

  Regions ring_;
  std::uint64_t position_ = 0;
  std::uint32_t peeked_end_ = 0;
  std::uint64_t releasable_ = 0;  ///< the position up to which all that was read is finished
  std::uint32_t releasable_arena_ = 0;
};

}  // namespace tensortap::detail::ring
