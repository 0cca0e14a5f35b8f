#include "tensortap/protocol/journal_reader.h"

#include <algorithm>
#include <cstring>

#include "tensortap/core/clock.h"

namespace tensortap::detail {
namespace {

std::string reason_name(std::size_t reason) {
  return std::string(reason < wire::reason_names.size() ? wire::reason_names[reason] : "unknown");
}

}  // namespace

void JournalReader::catch_up() {
  const ring::Regions& ring = memory_.regions();
  std::size_t size = ring.header->annex_size.load(std::memory_order_acquire);
  if (size <= read_) return;
  size = std::min(size, memory_.allocated_annex());
  while (read_ + sizeof(wire::EntryHead) <= size) {
    wire::EntryHead head{.type = wire::EntryType::text, .size = 0};
    std::memcpy(&head, ring.annex + read_, sizeof(head));
    if (wire::entry_size(head.size) > size - read_) return;
    const std::byte* body = ring.annex + read_ + sizeof(head);
    if (head.type == wire::EntryType::text) {
      texts_.emplace_back(reinterpret_cast<const char*>(body), head.size);
    } else if (head.type == wire::EntryType::gap && head.size == sizeof(wire::GapEntry)) {
      gaps_.push_back(reinterpret_cast<const wire::GapEntry*>(body));
    } else if (head.type == wire::EntryType::trigger && head.size >= sizeof(wire::TriggerEntry)) {
      wire::TriggerEntry entry;
      std::memcpy(static_cast<void*>(&entry), body, sizeof(entry));
      triggers_.push_back({.seq = entry.seq,
                           .step = entry.has_step != 0 ? std::optional(entry.step) : std::nullopt,
                           .exception = entry.is_exception != 0,
                           .reason = {reinterpret_cast<const char*>(body) + sizeof(entry),
                                      head.size - sizeof(entry)}});
    } else if (head.type == wire::EntryType::dropped_nonfinite && head.size >= ring::label_size) {
      ring::Entry& entry = dropped_nonfinite_.emplace_back();
      entry.state = ring::State::committed;
      std::memcpy(entry.label.data(), body, ring::label_size);
      entry.payload = {body + ring::label_size, head.size - ring::label_size};
    }
    read_ += wire::entry_size(head.size);
  }
}

std::vector<Gap> JournalReader::gaps() {
  catch_up();
  std::vector<Gap> gaps;
  const auto known_text = [&](std::uint32_t id) {
    return std::string(id < texts_.size() ? texts_[id] : "");
  };
  for (const wire::GapEntry* entry : gaps_) {
    const std::uint64_t count = entry->count.load();
    if (count == 0) continue;
    gaps.push_back({.name = known_text(entry->name),
                    .kind = entry->kind,
                    .mode = known_text(entry->mode),
                    .first_step = entry->first_step.load(),
                    .last_step = entry->last_step.load(),
                    .count = count,
                    .reason = reason_name(static_cast<std::size_t>(entry->reason))});
  }
  const auto& unplaced = wire::mailbox_of(memory_.regions()).unplaced_drops;
  for (std::size_t reason = 0; reason < unplaced.size(); ++reason) {
    if (const std::uint64_t count = unplaced[reason].load(); count > 0) {
      gaps.push_back({.name = "", .mode = "", .count = count, .reason = reason_name(reason)});
    }
  }
  return gaps;
}

RankStatus JournalReader::status(std::uint64_t stored) {
  catch_up();
  const wire::Mailbox& mailbox = wire::mailbox_of(memory_.regions());
  std::array<std::uint64_t, wire::reason_names.size() + 1> dropped{};
  std::ranges::copy(mailbox.unplaced_drops, dropped.begin());
  for (const wire::GapEntry* entry : gaps_) {
    dropped[std::min(static_cast<std::size_t>(entry->reason), dropped.size() - 1)] += entry->count;
  }

  RankStatus status;
  for (std::size_t reason = 0; reason < dropped.size(); ++reason) {
    if (dropped[reason] > 0) status.losses[reason_name(reason)] = dropped[reason];
    status.dropped += dropped[reason];
  }
  status.stored = stored;
  // Read after the drops, each of which it counted first.
  status.attempted = std::max(mailbox.attempted.load(), stored + status.dropped);
  status.pending = status.attempted - stored - status.dropped;
  status.state = std::min(mailbox.ending.load(), RunState::crashed);
  if (status.state == RunState::crashed) status.cause = mailbox.crash_cause.get();
  if (const int pid = mailbox.writer_pid.load(); pid != 0) status.writer_pid = pid;
  const std::uint64_t train_end =
      std::max(mailbox.train_step_begun.end.load(), mailbox.train_step_stored.end.load());
  if (train_end > 0) status.last_train_step = static_cast<std::int64_t>(train_end - 1);
  status.heartbeat_ns = now_ns_since_epoch();
  return status;
}

}  // namespace tensortap::detail
