#include "tensortap/ringbuffer/ring_consumer.h"

#include <algorithm>

#include "futex.h"

namespace tensortap::detail::ring {
namespace {

bool is_finished(State state) noexcept {
  return state == State::committed || state == State::aborted;
}

}  // namespace

Consumer::Consumer(const Regions& ring) noexcept : ring_(ring) { rewind(); }

void Consumer::rewind() noexcept {
  const Cursor tail = ring_.header->tail.load();
  const std::uint64_t released = ring_.header->released.load();
  const std::uint32_t ahead = static_cast<std::uint32_t>(released) - tail.position;
  position_ = releasable_ = released - ahead;
  releasable_arena_ = tail.arena;
}

Entry Consumer::peek() noexcept {
  const Descriptor& slot = ring_.slot(position_);
  const Tag tag = slot.tag.load(std::memory_order_acquire);
  Entry entry{.position = position_};
  if (tag.position != static_cast<std::uint32_t>(position_) || tag.state == State::unwritten) {
    return entry;
  }
  __builtin_prefetch(&ring_.slot(position_ + 8));
  const std::uint32_t end = slot.end;
  const std::uint32_t size = slot.size;
  const std::uint32_t units = units_for(size);
  std::uint32_t end_unit = ring_.arena_index(end);
  if (end_unit == 0) end_unit = ring_.arena_units;
  if (tag.state > State::aborted || end >= 2 * ring_.arena_units || units > end_unit) {
    entry.state = State::aborted;
    peeked_end_ = releasable_arena_;
    return entry;
  }
  peeked_end_ = end;
  entry.state = tag.state;
  entry.label = slot.label;
  if (tag.state == State::committed) {
    entry.payload = {ring_.arena + (std::size_t{end_unit - units} * unit), size};
  }
  return entry;
}

void Consumer::pass(const Entry& entry) noexcept {
  if (releasable_ == position_++ && is_finished(entry.state)) {
    releasable_ = position_;
    releasable_arena_ = peeked_end_;
  }
}

std::optional<Entry> Consumer::next() noexcept {
  const Entry entry = peek();
  if (!is_finished(entry.state)) return std::nullopt;
  pass(entry);
  return entry;
}

std::optional<Entry> Consumer::next_even_if_unfinished() noexcept {
  if (position_ >= claimed()) return std::nullopt;
  const Entry entry = peek();
  pass(entry);
  return entry;
}

void Consumer::release() noexcept {
  const auto position = static_cast<std::uint32_t>(releasable_);
  if (ring_.header->tail.load(std::memory_order_relaxed).position == position) return;
  ring_.header->released.store(releasable_);
  ring_.header->tail.store({position, releasable_arena_});
  report_progress();
}

std::uint64_t Consumer::claimed() const noexcept {
  const std::uint32_t ahead =
      ring_.header->head.load().position - static_cast<std::uint32_t>(releasable_);
  return releasable_ + std::min(ahead, ring_.slot_count);
}

double Consumer::fill() const noexcept {
  const Cursor tail = ring_.header->tail.load();
  const Cursor head = ring_.header->head.load();
  const double slots = static_cast<double>(head.position - tail.position) / ring_.slot_count;
  const double arena = static_cast<double>(ring_.units_between(tail, head)) / ring_.arena_units;
  return std::min(std::max(slots, arena), 1.0);
}

bool Consumer::producer_waits() const noexcept {
  return ring_.header->producers_asleep.load(std::memory_order_relaxed) != 0;
}

void Consumer::sleep(std::uint32_t doorbell, std::chrono::nanoseconds timeout) noexcept {
  ring_.header->alarm.store(Alarm::quarter_full);
  futex_wait(ring_.header->doorbell, doorbell, timeout);
  ring_.header->alarm.store(Alarm::none);
}

void Consumer::sleep_while_empty(std::uint32_t doorbell,
                                 std::chrono::nanoseconds timeout) noexcept {
  // A producer claims and then reads the alarm, so one of the two sees what the other did.
  ring_.header->alarm.store(Alarm::any_claim);
  if (claimed() == position_) futex_wait(ring_.header->doorbell, doorbell, timeout);
  ring_.header->alarm.store(Alarm::none);
}

void Consumer::report_progress() noexcept {
  ring_.header->progress.fetch_add(1);
  if (ring_.header->producers_asleep.load() != 0) futex_wake_all(ring_.header->progress);
}

}  // namespace tensortap::detail::ring
