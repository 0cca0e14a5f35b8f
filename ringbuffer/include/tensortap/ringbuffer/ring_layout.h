#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// The whole contract between the threads of one producing process and one consuming process.
//
//   0        +--------------------------+
//            | Header                   |  geometry, head, tail, wake-ups, the user's mailbox
//   12288    +--------------------------+
//            | Descriptor[slot_count]   |  64 bytes each; position p uses slot p % slot_count
//            +--------------------------+
//            | arena                    |  payloads: 64-byte aligned, never split at the end
//            +--------------------------+
//            | annex                    |  append-only; the file grows with it
//            +--------------------------+
//
// [tail, head) is in use. A producer takes descriptors and arena together, by one compare-and-swap
// on `head`, and only then touches them:
//
//   (stale) --producer--> reserved --producer--> committed
//                                  `-producer--> aborted
//
// A descriptor's tag holds its position, so one left from the lap before reads as "not written
// yet" and nobody has to clear it. The consumer changes only `tail`, `released` and the wake-ups.
//
// Either side may die at any instruction. If the producers do, each position in [tail, head) is
// committed and whole, or it is not and is passed over; a descriptor locates its own payload, so
// one that was never written hides nothing. If the consumer does, its successor starts at `tail`.
//
// A process is alive while it holds an open-file-description lock on its byte of the file.
namespace tensortap::detail::ring {

inline constexpr std::uint64_t magic = 0x676e697270617474;  // "ttapring"
inline constexpr std::uint32_t version = 4;

inline constexpr std::size_t unit = 64;  ///< the arena's grain
inline constexpr std::size_t label_size = 48;
inline constexpr std::size_t mailbox_size = 11264;
inline constexpr std::size_t annex_capacity = std::size_t{256} << 20U;

inline constexpr int producer_lock_byte = 0;
inline constexpr int consumer_lock_byte = 1;

/// A place in the ring, as `head` and `tail` hold it.
struct alignas(8) Cursor {
  std::uint32_t position;  ///< descriptors so far, modulo 2^32
  std::uint32_t arena;     ///< units so far, modulo twice the arena, to tell full from empty
};

enum class State : std::uint32_t { unwritten = 0, reserved = 1, committed = 2, aborted = 3 };

struct alignas(8) Tag {
  std::uint32_t position;
  State state;
};

struct alignas(64) Descriptor {
  std::atomic<Tag> tag;  ///< publishes the other fields and, when committed, the payload
  std::uint32_t end;     ///< Cursor::arena just after the payload
  std::uint32_t size;    ///< of the payload, in bytes
  std::array<std::byte, label_size> label;  ///< the user's; readable once reserved
};

/// What a sleeping consumer wants to be woken for, besides the doorbell.
enum class Alarm : std::uint32_t { none = 0, quarter_full = 1, any_claim = 2 };

struct Header {
  std::atomic<std::uint64_t> magic;  ///< set last, when the rest is ready
  std::uint32_t version;
  std::uint32_t slot_count;  ///< a power of two
  std::uint32_t arena_units;
  std::atomic<std::uint32_t> annex_size;  ///< producers, one at a time

  alignas(128) std::atomic<Cursor> head;  ///< producers

  alignas(128) std::atomic<Cursor> tail;  ///< consumer
  /// `tail.position` in full. Stored first, so a kill may leave it one release ahead.
  std::atomic<std::uint64_t> released;
  std::atomic<std::uint32_t> progress;  ///< futex: the consumer counts up, producers sleep

  alignas(128) std::atomic<std::uint32_t> doorbell;  ///< futex: producers count up, it sleeps
  std::atomic<Alarm> alarm;                          ///< set by it, cleared by either
  std::atomic<std::uint32_t> producers_asleep;

  alignas(1024) std::array<std::byte, mailbox_size> mailbox;  ///< the user's; starts as zeros
};

static_assert(std::atomic<Cursor>::is_always_lock_free && std::atomic<Tag>::is_always_lock_free);
static_assert(sizeof(Descriptor) == 64 && offsetof(Descriptor, label) == 16);
static_assert(offsetof(Header, version) == 8 && offsetof(Header, head) == 128);
static_assert(offsetof(Header, tail) == 256 && offsetof(Header, doorbell) == 384);
static_assert(offsetof(Header, mailbox) == 1024 && sizeof(Header) == 12288);

constexpr std::uint32_t units_for(std::uint32_t bytes) noexcept {
  return static_cast<std::uint32_t>((std::uint64_t{bytes} + unit - 1) / unit);
}

/// One process's pointers into a mapped ring. The geometry is its own copy, which the other
/// process cannot change.
struct Regions {
  Header* header = nullptr;
  Descriptor* slots = nullptr;
  std::byte* arena = nullptr;
  std::byte* annex = nullptr;
  std::uint32_t slot_count = 0;
  std::uint32_t arena_units = 0;

  [[nodiscard]] Descriptor& slot(std::uint64_t position) const noexcept {
    return slots[position & (slot_count - 1)];
  }

  /// The unit of the arena that a Cursor::arena points at.
  [[nodiscard]] std::uint32_t arena_index(std::uint32_t cursor) const noexcept {
    return cursor >= arena_units ? cursor - arena_units : cursor;
  }

  [[nodiscard]] std::uint32_t units_between(Cursor from, Cursor to) const noexcept {
    return to.arena >= from.arena ? to.arena - from.arena
                                  : (2 * arena_units) - from.arena + to.arena;
  }
};

}  // namespace tensortap::detail::ring
