#include "transport/sender.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "tensortap/core/clock.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/core/text.h"
#include "tensortap/stats.h"

namespace tensortap::detail {
namespace {

// Small enough that the writer stores one fragment while the trainer copies the next.
constexpr std::uint64_t largest_fragment = std::uint64_t{8} << 20U;
// Data of this size starts on a cache line, for streaming stores.
constexpr std::uint64_t aligned_from = 1024;

std::uint8_t prefix_words(const wire::Label& label, std::uint64_t data_size) noexcept {
  const unsigned words = label.dimensions + ((label.flags & wire::flag_fragment) != 0 ? 2U : 0U) +
                         (label.series == Series::window ? 1U : 0U);
  return static_cast<std::uint8_t>(data_size >= aligned_from ? (words + 7) / 8 * 8 : words);
}

ring::Label as_ring_label(const wire::Label& label) noexcept {
  return ring::Label(reinterpret_cast<const std::byte*>(&label), sizeof(label));
}

/// Like copy_row_major, but either end may split an element.
[[gnu::noinline]] void copy_bytes(const TensorView& part, std::uint64_t offset,
                                  std::span<std::byte> out) noexcept {
  const std::size_t element = element_size(part.dtype);
  while (!out.empty()) {
    const std::size_t inside = offset % element;
    std::size_t count = out.size() / element * element;
    if (inside == 0 && count > 0) {
      copy_row_major(part, offset, out.first(count));
    } else {
      std::array<std::byte, 16> whole{};
      copy_row_major(part, offset - inside, std::span(whole).first(element));
      count = std::min(element - inside, out.size());
      std::memcpy(out.data(), whole.data() + inside, count);
    }
    offset += count;
    out = out.subspan(count);
  }
}

/// Writes as much of the data from `offset` on as `out` has room for.
void fill(std::span<std::byte> out, const Message& message, std::uint64_t offset) noexcept {
  if (message.parts.size() == 1) {
    if (!out.empty()) copy_row_major(message.parts.front(), offset, out);
    return;
  }
  for (const TensorView& part : message.parts) {
    const std::uint64_t size = part.byte_count();
    const std::uint64_t skipped = std::min(offset, size);
    const std::size_t count = std::min<std::uint64_t>(size - skipped, out.size());
    copy_bytes(part, skipped, out.first(count));
    out = out.subspan(count);
    offset -= skipped;
  }
}

/// For the data of a statistics record, or of a number.
bool holds_nonfinite(Series series, const TensorView& data) noexcept {
  if (series == Series::values && data.dtype == DType::float64 && data.shape.empty()) {
    double number = 0;
    std::memcpy(&number, data.data, sizeof(number));
    return !std::isfinite(number);
  }
  Stats stats;
  if (series == Series::stats) {
    std::memcpy(static_cast<void*>(&stats), data.data, sizeof(stats));
  } else if (data.element_count() == 1) {
    stats = compute_stats(data);
  }
  return (stats.nan | stats.posinf | stats.neginf) != 0;
}

}  // namespace

Sender::Sender(Session& session, TextTable& texts, const Host& host, Warnings& warnings)
    : warnings_(warnings),
      mailbox_(wire::mailbox_of(session.memory().regions())),
      producer_(session.memory().regions()),
      journal_(session.memory(), texts),
      back_pressure_(session, producer_, host, warnings),
      urgent_commits_(session.memory().regions(), producer_, host),
      fragment_size_(
          static_cast<std::uint32_t>(std::min(producer_.arena_size() / 8, largest_fragment) /
                                     wire::fragment_grain * wire::fragment_grain)) {}

Room Sender::reserve(ring::Claim& claim, const Message& message) const noexcept {
  const wire::Label& label = message.label;
  Room room{.reservation = claim.reserve(as_ring_label(label)), .data = {}};
  const std::span<std::byte> payload = room.reservation.payload();
  for (std::size_t axis = 0; axis < message.shape.size(); ++axis) {
    std::memcpy(payload.data() + (8 * axis), &message.shape[axis], 8);
  }
  room.data = payload.subspan(std::size_t{8} * label.prefix_words);
  if (label.series == Series::window) {
    const std::uint64_t floor = window_floor_.load(std::memory_order_relaxed);
    std::memcpy(room.data.data() - sizeof(floor), &floor, sizeof(floor));
  }
  return room;
}

template <typename Deliver>
Outcome Sender::send_by(Site& site, Message& message, std::uint64_t size, FullPolicy policy,
                        const Deliver& deliver) noexcept {
  wire::Label& label = message.label;
  label.ns_since_epoch = now_ns_since_epoch();
  const bool named = journal_.name(site, label);
  label.dimensions = static_cast<std::uint8_t>(message.shape.size());
  label.seq = mailbox_.attempted.fetch_add(1, std::memory_order_relaxed);
  if (!named) return drop(site, label, wire::Reason::no_memory);
  if (size > fragment_size_) return send_fragments(site, message, size, policy, deliver);

  label.prefix_words = prefix_words(label, size);
  const ring::Request request{.last_size =
                                  static_cast<std::uint32_t>((8U * label.prefix_words) + size)};
  ring::Claim claim = producer_.try_claim(request);
  if (!claim) [[unlikely]] {
    wire::Reason reason{};
    claim = back_pressure_.claim_when_full(request, policy, reason);
    if (!claim) return drop(site, label, reason);
  }
  Room room = reserve(claim, message);
  if (!deliver(room)) return drop(site, label, wire::Reason::gpu_failed);
  Journal::note_success(site, label.kind);
  return Outcome::recorded;
}

template <typename Deliver>
Outcome Sender::send_fragments(Site& site, Message& message, std::uint64_t size, FullPolicy policy,
                               const Deliver& deliver) noexcept {
  wire::Label& label = message.label;
  label.flags |= wire::flag_fragment;
  label.prefix_words = prefix_words(label, size);
  const std::uint32_t prefix = 8U * label.prefix_words;
  const std::uint64_t count = (size + fragment_size_ - 1) / fragment_size_;
  const auto last_size = static_cast<std::uint32_t>(size - ((count - 1) * fragment_size_));
  if (policy.on_full == OnFull::drop && size + (count * prefix) > producer_.arena_size()) {
    warnings_.once("too_large", [&] {
      return fmt::format(
          "{} has {}, more than the ring holds, and ring.on_full is drop, so such tensors are "
          "dropped and counted. Raise ring.size, or set ring.on_full to block.",
          site.name, format_size(size));
    });
    return drop(site, label, wire::Reason::too_large);
  }

  ring::Claim claim;
  for (std::uint64_t index = 0; index < count; ++index) {
    if (!claim) {
      // Under `block` one at a time, so that any size passes; under `drop` all or none.
      const auto wanted = static_cast<std::uint32_t>(policy.on_full == OnFull::drop ? count : 1);
      const ring::Request request{
          .last_size = prefix + (index + wanted == count ? last_size : fragment_size_),
          .count = wanted,
          .size = prefix + fragment_size_};
      wire::Reason reason{};
      claim = producer_.try_claim(request);
      if (!claim) claim = back_pressure_.claim_when_full(request, policy, reason);
      if (!claim) return drop(site, label, reason);
    }
    Room room = reserve(claim, message);
    room.offset = index * fragment_size_;
    room.last = index + 1 == count;
    const std::array<std::uint64_t, 2> place{room.offset, size};
    std::memcpy(room.reservation.payload().data() + message.shape.size_bytes(), &place,
                sizeof(place));
    if (!deliver(room)) return drop(site, label, wire::Reason::gpu_failed);
  }
  Journal::note_success(site, label.kind);
  return Outcome::recorded;
}

// Flattened, so that a host's record pays nothing for the code that it shares with a GPU's.
[[gnu::flatten]] Outcome Sender::send(Site& site, Message& message, FullPolicy policy) noexcept {
  std::uint64_t size = 0;
  for (const TensorView& part : message.parts) size += part.byte_count();
  const Outcome outcome = send_by(site, message, size, policy, [&](Room& room) {
    fill(room.data, message, room.offset);
    room.reservation.commit();
    return true;
  });
  note_finiteness(site, message, outcome);
  return outcome;
}

void Sender::note_finiteness(Site& site, const Message& message, Outcome outcome) noexcept {
  const Series series = message.label.series;
  if (series != Series::stats && series != Series::values) return;
  const bool nonfinite = holds_nonfinite(series, message.parts.front());
  if (nonfinite == site.was_nonfinite.load(std::memory_order_relaxed)) [[likely]]
    return;
  site.was_nonfinite.store(nonfinite, std::memory_order_relaxed);
  if (!nonfinite) return;
  if (outcome == Outcome::dropped) {
    const TensorView& data = message.parts.front();
    journal_.add_dropped_nonfinite(message.label,
                                   {static_cast<const std::byte*>(data.data), data.byte_count()});
    return;
  }
  urgent_commits_.ask();
}

Outcome Sender::send_later(Site& site, Message& message, std::uint64_t size, FullPolicy policy,
                           const std::function<bool(Room&)>& keep) noexcept {
  return send_by(site, message, size, policy, keep);
}

Outcome Sender::give_up(Site& site, wire::Label label, wire::Reason reason) noexcept {
  journal_.name(site, label);
  mailbox_.attempted.fetch_add(1, std::memory_order_relaxed);
  return drop(site, label, reason);
}

Outcome Sender::give_up_unnamed(wire::Reason reason) noexcept {
  mailbox_.attempted.fetch_add(1, std::memory_order_relaxed);
  ++mailbox_.unplaced_drops[static_cast<std::size_t>(reason)];
  return Outcome::dropped;
}

[[gnu::noinline]] Outcome Sender::drop(Site& site, const wire::Label& label,
                                       wire::Reason reason) noexcept {
  journal_.drop(site, label, reason);
  if (reason == wire::Reason::no_memory) {
    warnings_.once("no_memory", [] {
      return "Memory or /dev/shm is full, so some records are dropped and counted. Make room in "
             "/dev/shm, or lower ring.size.";
    });
  }
  return Outcome::dropped;
}

}  // namespace tensortap::detail
