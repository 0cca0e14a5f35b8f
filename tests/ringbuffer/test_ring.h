#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "tensortap/ringbuffer/ring_consumer.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "tensortap/ringbuffer/ring_producer.h"

namespace tensortap::detail::ring {

inline std::string unique_ring_name() {
  static int count = 0;
  return "tensortap-test-" + std::to_string(::getpid()) + "-" + std::to_string(count++);
}

/// A real ring, whose name goes away with it.
struct TestRing {
  explicit TestRing(std::uint64_t size = 64 << 10) { memory.initialise(size); }
  TestRing(const TestRing&) = delete;
  TestRing& operator=(const TestRing&) = delete;
  ~TestRing() { Memory::remove(name); }

  std::string name = unique_ring_name();
  Memory memory = Memory::create(name);
};

/// Says who made a record, so that its payload can be checked.
struct Stamp {
  std::uint64_t thread = 0;
  std::uint64_t number = 0;
  std::array<std::uint64_t, 4> unused{};

  [[nodiscard]] std::byte filler() const { return static_cast<std::byte>((thread * 61) + number); }
};

inline Reservation reserve_filled(Claim& claim, Stamp stamp) {
  Reservation reservation = claim.reserve(std::bit_cast<std::array<std::byte, label_size>>(stamp));
  std::ranges::fill(reservation.payload(), stamp.filler());
  return reservation;
}

inline bool push(Producer& producer, Stamp stamp, std::uint32_t size) {
  Claim claim = producer.try_claim({.last_size = size});
  if (!claim) return false;
  reserve_filled(claim, stamp).commit();
  return true;
}

inline Stamp stamp_of(const Entry& entry) { return std::bit_cast<Stamp>(entry.label); }

inline bool is_intact(const Entry& entry) {
  const auto bytes = entry.payload;
  return bytes.empty() || (bytes[0] == stamp_of(entry).filler() &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace tensortap::detail::ring
