#include "transport/journal.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "tensortap/stats.h"

namespace tensortap::detail {
namespace {

// Past this many, a name's next gap widens its last one. The counts stay exact.
constexpr std::size_t most_gaps = 32768;
constexpr std::size_t most_dropped_nonfinite = 4096;  // of statistics, and of numbers
constexpr std::size_t most_triggers = 4096;
constexpr std::size_t longest_reason = 500;

}  // namespace

std::byte* Journal::append(wire::EntryType type, std::span<const std::byte> body) noexcept {
  const std::size_t end = size_ + wire::entry_size(body.size());
  if (closed_) return nullptr;
  if (end > allocated_) {
    if (!memory_.allocate_annex(end)) return nullptr;
    allocated_ = memory_.allocated_annex();
  }
  const ring::Regions& ring = memory_.regions();
  const wire::EntryHead head{.type = type, .size = static_cast<std::uint32_t>(body.size())};
  std::byte* entry = ring.annex + size_;
  std::memcpy(entry, &head, sizeof(head));
  std::ranges::copy(body, entry + sizeof(head));
  size_ = end;
  ring.header->annex_size.store(static_cast<std::uint32_t>(end), std::memory_order_release);
  return entry + sizeof(head);
}

bool Journal::make_known(std::uint32_t id) noexcept {
  const std::scoped_lock lock(mutex_);
  // The annex numbers its texts by their order, so the lower ones go in too.
  for (; text_count_ < id; ++text_count_) {
    const std::string_view text = texts_.text(text_count_ + 1);
    if (append(wire::EntryType::text, std::as_bytes(std::span(text))) == nullptr) return false;
  }
  return id != 0;
}

bool Journal::add_texts(Site& site, wire::Label& label) noexcept {
  if (label.name == 0) site.name_id = label.name = texts_.intern(site.name);
  if (!make_known(label.name)) label.name = 0;
  if (!make_known(label.mode)) label.mode = 0;
  return label.name != 0 && label.mode != 0 &&
         (label.attributes == 0 || make_known(label.attributes));
}

wire::GapEntry* Journal::gap_for(Site& site, const wire::Label& label, wire::Reason reason) {
  std::vector<wire::GapEntry*>& gaps = latest_gaps_[&site];
  const auto latest = std::ranges::find_if(gaps, [&](const wire::GapEntry* gap) {
    return gap->kind == label.kind && gap->mode == label.mode && gap->reason == reason;
  });
  wire::GapEntry* last = latest == gaps.end() ? nullptr : *latest;
  const wire::GapEntry* open = site.open_gap(label.kind);
  // The budget skips every few steps for as long as the run lasts.
  const bool widens =
      last == open || gap_count_ >= most_gaps || reason == wire::Reason::over_budget;
  if (last != nullptr && widens) return last;

  const wire::GapEntry fresh{.name = label.name,
                             .mode = label.mode,
                             .kind = label.kind,
                             .reason = reason,
                             .first_step = label.step,
                             .last_step = label.step,
                             .count = 0};
  auto* added = reinterpret_cast<wire::GapEntry*>(
      append(wire::EntryType::gap, std::as_bytes(std::span(&fresh, 1))));
  if (added == nullptr) return last;
  ++gap_count_;
  if (last != nullptr) {
    *latest = added;
  } else {
    gaps.push_back(added);
  }
  return added;
}

void Journal::drop(Site& site, const wire::Label& label, wire::Reason reason) noexcept {
  const std::scoped_lock lock(mutex_);
  wire::GapEntry* gap = nullptr;
  try {
    if (label.name != 0) gap = gap_for(site, label, reason);
  } catch (const std::bad_alloc&) {
    gap = nullptr;
  }
  if (gap == nullptr) {
    ++wire::mailbox_of(memory_.regions()).unplaced_drops[static_cast<std::size_t>(reason)];
    return;
  }
  if (label.step < gap->first_step) gap->first_step.store(label.step, std::memory_order_relaxed);
  if (label.step > gap->last_step) gap->last_step.store(label.step, std::memory_order_relaxed);
  ++gap->count;
  site.open_gap(label.kind).store(gap, std::memory_order_relaxed);
}

void Journal::add_dropped_nonfinite(wire::Label label, std::span<const std::byte> data) noexcept {
  std::array<std::byte, sizeof(label) + sizeof(Stats)> body{};
  if (data.size() > sizeof(Stats)) return;
  label.dimensions = label.prefix_words = 0;
  std::memcpy(body.data(), &label, sizeof(label));
  std::ranges::copy(data, body.begin() + sizeof(label));
  const std::scoped_lock lock(mutex_);
  std::size_t& count = label.kind == Kind::stats ? dropped_stats_count_ : dropped_number_count_;
  if (count == most_dropped_nonfinite) return;
  ++count;
  append(wire::EntryType::dropped_nonfinite, std::span(body).first(sizeof(label) + data.size()));
}

bool Journal::add_trigger(const wire::TriggerEntry& entry, std::string_view reason) noexcept {
  std::array<char, sizeof(entry) + longest_reason> body{};
  std::memcpy(body.data(), &entry, sizeof(entry));
  const std::size_t size = sizeof(entry) + reason.copy(body.data() + sizeof(entry), longest_reason);
  const std::scoped_lock lock(mutex_);
  if (trigger_count_ == most_triggers) return false;
  ++trigger_count_;
  return append(wire::EntryType::trigger, std::as_bytes(std::span(body).first(size))) != nullptr;
}

void Journal::close() noexcept {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

}  // namespace tensortap::detail
