#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "tensortap/ringbuffer/ring_layout.h"

namespace tensortap::detail::ring {

using Label = std::span<const std::byte, label_size>;

/// One record that a producer is filling. It may move between threads, and commits may come in
/// any order. Destroying it uncommitted aborts it, so that the consumer never waits for it.
class Reservation {
 public:
  Reservation(Reservation&& other) noexcept
      : slot_(std::exchange(other.slot_, nullptr)),
        position_(other.position_),
        payload_(other.payload_) {}
  Reservation& operator=(Reservation&&) = delete;
  ~Reservation() { finish(State::aborted); }

  /// Aligned to 64 bytes.
  [[nodiscard]] std::span<std::byte> payload() const noexcept { return payload_; }
  /// Keeps the first `size` bytes. They move, since a payload is found from its end.
  void shrink(std::uint32_t size) noexcept {
    const std::uint32_t spared = units_for(slot_->size) - units_for(size);
    const std::span kept(payload_.data() + (std::size_t{spared} * unit), size);
    std::memmove(kept.data(), payload_.data(), size);
    payload_ = kept;
    slot_->size = size;
  }
  void commit() noexcept { finish(State::committed); }
  void abort() noexcept { finish(State::aborted); }

 private:
  friend class Claim;
  Reservation(Descriptor& slot, std::uint32_t position, std::span<std::byte> payload) noexcept
      : slot_(&slot), position_(position), payload_(payload) {}

  void finish(State state) noexcept {
    if (slot_ == nullptr) return;
    std::exchange(slot_, nullptr)->tag.store({position_, state}, std::memory_order_release);
  }

  Descriptor* slot_;
  std::uint32_t position_;
  std::span<std::byte> payload_;
};

/// `count` records in a row: the last of `last_size` bytes, the others of `size`.
struct Request {
  std::uint32_t last_size = 0;
  std::uint32_t count = 1;
  std::uint32_t size = 0;
};

/// Room for all the records of a Request, or for none. Those never reserved are aborted.
class Claim {
 public:
  Claim() = default;
  Claim(Claim&& other) noexcept { *this = std::move(other); }
  Claim& operator=(Claim&& other) noexcept {
    std::swap(ring_, other.ring_);
    std::swap(next_, other.next_);
    std::swap(left_, other.left_);
    return *this;
  }
  ~Claim() {
    if (left_.count > 0) abort_rest();
  }

  /// Whether a record is left to reserve.
  explicit operator bool() const noexcept { return left_.count > 0; }

  Reservation reserve(Label label) noexcept {
    const std::uint32_t size = --left_.count == 0 ? left_.last_size : left_.size;
    const std::uint32_t position = next_.position;
    const std::uint32_t first_unit = advance(*ring_, next_, size).first_unit;
    Descriptor& slot = ring_->slot(position);
    slot.end = next_.arena;
    slot.size = size;
    std::memcpy(slot.label.data(), label.data(), label_size);
    slot.tag.store({position, State::reserved}, std::memory_order_release);
    // The next records' lines are cold, and a locked instruction would wait for their stores.
    __builtin_prefetch(&ring_->slot(position + 8), 1);
    return {slot, position, {ring_->arena + (std::size_t{first_unit} * unit), size}};
  }

 private:
  friend class Producer;
  Claim(const Regions& ring, Cursor first, Request request) noexcept
      : ring_(&ring), next_(first), left_(request) {}

  struct Placement {
    std::uint32_t first_unit;
    std::uint32_t units;  ///< with those skipped at the arena's end
  };

  /// Moves `cursor` past one record, which is no larger than the arena.
  static Placement advance(const Regions& ring, Cursor& cursor, std::uint32_t size) noexcept {
    Placement placed{.first_unit = ring.arena_index(cursor.arena), .units = units_for(size)};
    if (placed.first_unit + placed.units > ring.arena_units) {
      placed.units += ring.arena_units - std::exchange(placed.first_unit, 0);
    }
    cursor.position += 1;
    cursor.arena += placed.units;
    if (cursor.arena >= 2 * ring.arena_units) cursor.arena -= 2 * ring.arena_units;
    return placed;
  }

  void abort_rest() noexcept;

  const Regions* ring_ = nullptr;
  Cursor next_{};
  Request left_{.count = 0};
};

/// The producers' side of a ring. Lock-free; any thread may call any member.
class Producer {
 public:
  explicit Producer(const Regions& ring) noexcept : ring_(ring) {}
  Producer(const Producer&) = delete;
  Producer& operator=(const Producer&) = delete;

  [[nodiscard]] std::uint64_t arena_size() const noexcept {
    return std::uint64_t{ring_.arena_units} * unit;
  }

  /// Never waits: gives an empty Claim if there is no room. A record of half the arena or less
  /// always fits an empty ring.
  Claim try_claim(Request request) noexcept {
    Header& header = *ring_.header;
    while (true) {
      // The head first. If it is still the same below, the tail lay within one lap of it.
      Cursor head = header.head.load(std::memory_order_acquire);
      const Cursor tail = header.tail.load(std::memory_order_acquire);
      Cursor next = head;
      std::uint64_t units = ring_.units_between(tail, head);
      for (std::uint32_t index = 1; index < request.count; ++index) {
        units += Claim::advance(ring_, next, request.size).units;
      }
      units += Claim::advance(ring_, next, request.last_size).units;
      const std::uint64_t slots = std::uint64_t{head.position - tail.position} + request.count;
      if (units > ring_.arena_units || slots > ring_.slot_count) {
        if (header.head.load(std::memory_order_acquire).position == head.position) return {};
      } else if (header.head.compare_exchange_weak(head, next)) {
        sound_alarm(units > ring_.arena_units / 4 || slots > ring_.slot_count / 4);
        return {ring_, head, request};
      }
    }
  }

  [[nodiscard]] Cursor head() const noexcept { return ring_.header->head.load(); }
  /// Whether it is a producer that the consumer waits for.
  [[nodiscard]] bool oldest_is_reserved() const noexcept {
    const std::uint32_t position = ring_.header->tail.load().position;
    const Tag tag = ring_.slot(position).tag.load();
    return tag.position == position && tag.state == State::reserved;
  }

  /// Makes the consumer look at the ring and the mailbox now.
  void wake_consumer() noexcept;

  /// Changes whenever the consumer releases room or reports progress.
  [[nodiscard]] std::uint32_t progress() const noexcept { return ring_.header->progress.load(); }
  /// Sleeps while `progress` is `seen`, for `timeout` at most. May return early.
  void wait_for_progress(std::uint32_t seen, std::chrono::nanoseconds timeout) noexcept;

 private:
  void sound_alarm(bool quarter_full) noexcept {
    auto& alarm = ring_.header->alarm;
    const bool due = alarm.load() >= (quarter_full ? Alarm::quarter_full : Alarm::any_claim);
    if (due && alarm.exchange(Alarm::none) != Alarm::none) wake_consumer();
  }

  Regions ring_;
};

}  // namespace tensortap::detail::ring
