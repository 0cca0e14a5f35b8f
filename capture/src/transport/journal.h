#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "routing/site.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "text_table.h"

namespace tensortap::detail {

/// Keeps texts and losses in the ring's annex, where they outlive both processes. Any thread may
/// call it. It takes a lock, so it is for first uses and drops only.
class Journal {
 public:
  Journal(ring::Memory& memory, TextTable& texts) noexcept : memory_(memory), texts_(texts) {}

  /// The id of attributes, or 0 without memory, and the inverse.
  std::uint32_t intern(std::string_view text) noexcept { return texts_.intern(text); }
  std::string interned(std::uint32_t id) { return std::string(texts_.text(id)); }

  /// Gives `label` the name of `site`, and lets the writer know the label's texts. False if memory
  /// is full, and then a text that the writer does not know is 0.
  bool name(Site& site, wire::Label& label) noexcept {
    label.name = site.name_id.load(std::memory_order_relaxed);
    const std::uint32_t highest = std::max({label.name, label.mode, label.attributes});
    return (label.name != 0 && label.mode != 0 &&
            highest <= text_count_.load(std::memory_order_acquire)) ||
           add_texts(site, label);
  }

  /// Lets the writer know the text with this id. False if memory is full.
  bool make_known(std::uint32_t id) noexcept;

  /// Counts a record that was attempted as dropped.
  void drop(Site& site, const wire::Label& label, wire::Reason reason) noexcept;

  /// Lets the alerts see statistics or a number that was dropped, unless there have been too many.
  void add_dropped_nonfinite(wire::Label label, std::span<const std::byte> data) noexcept;

  /// False if there is no room, or there have been too many.
  bool add_trigger(const wire::TriggerEntry& entry, std::string_view reason) noexcept;

  /// Ends the gap that `site` is in, if any.
  static void note_success(Site& site, Kind kind) noexcept {
    auto& open = site.open_gap(kind);
    if (open.load(std::memory_order_relaxed) != nullptr) open.store(nullptr);
  }

  /// After this it never touches the ring's descriptors.
  void close() noexcept;

 private:
  [[gnu::noinline]] bool add_texts(Site& site, wire::Label& label) noexcept;
  wire::GapEntry* gap_for(Site& site, const wire::Label& label, wire::Reason reason);
  /// Null if there is no room.
  std::byte* append(wire::EntryType type, std::span<const std::byte> body) noexcept;

  ring::Memory& memory_;
  TextTable& texts_;
  std::mutex mutex_;
  bool closed_ = false;
  std::size_t size_ = 0;
  std::size_t allocated_ = 0;
  std::atomic<std::uint32_t> text_count_ = 0;
  std::size_t gap_count_ = 0;
  std::size_t trigger_count_ = 0;
  std::size_t dropped_stats_count_ = 0;
  std::size_t dropped_number_count_ = 0;
  /// For each site, one for each kind, mode and reason.
  std::unordered_map<const Site*, std::vector<wire::GapEntry*>> latest_gaps_;
};

}  // namespace tensortap::detail
