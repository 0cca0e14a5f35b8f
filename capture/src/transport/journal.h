#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>

#include "routing/site.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/ringbuffer/ring_memory.h"

namespace tensortap::detail {

/// Keeps texts and losses in the ring's annex, where they outlive both processes. Any thread may
/// call it. It takes a lock, so it is for first uses and drops only.
class Journal {
 public:
  explicit Journal(ring::Memory& memory) noexcept : memory_(memory) {}

  /// The id of a mode or of attributes, or 0 if shared memory is full.
  std::uint32_t intern(std::string_view text) noexcept;

  /// The inverse; empty text for 0. Slow.
  std::string interned(std::uint32_t id);

  /// The id of a name, or 0 if shared memory is full.
  std::uint32_t name_id(Site& site) noexcept {
    const std::uint32_t id = site.name_id.load(std::memory_order_acquire);
    return id != 0 ? id : define_name(site);
  }

  /// Counts a record that was attempted as dropped.
  void drop(Site& site, const wire::Label& label, wire::Reason reason) noexcept;

  /// False if there is no room, or there have been too many.
  bool add_trigger(const wire::TriggerEntry& entry, std::string_view reason) noexcept;

  /// Ends the gap that `site` is in, if any.
  static void note_success(Site& site, Kind kind) noexcept {
    auto& open = site.open_gap[static_cast<std::size_t>(kind)];
    if (open.load(std::memory_order_relaxed) != nullptr) open.store(nullptr);
  }

  /// After this it never touches the ring's descriptors.
  void close() noexcept;

 private:
  [[gnu::noinline]] std::uint32_t define_name(Site& site) noexcept;
  std::uint32_t add_text(std::string_view text) noexcept;
  wire::GapEntry* gap_for(Site& site, const wire::Label& label, wire::Reason reason);
  /// Null if there is no room.
  std::byte* append(wire::EntryType type, std::span<const std::byte> body) noexcept;

  ring::Memory& memory_;
  std::mutex mutex_;
  bool closed_ = false;
  std::size_t size_ = 0;
  std::size_t allocated_ = 0;
  std::uint32_t text_count_ = 0;
  std::size_t gap_count_ = 0;
  std::size_t trigger_count_ = 0;
  std::unordered_map<std::string, std::uint32_t> interned_;
};

}  // namespace tensortap::detail
