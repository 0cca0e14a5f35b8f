#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "lifecycle/session.h"
#include "routing/site.h"
#include "tensortap/outcome.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/ringbuffer/ring_producer.h"
#include "tensortap/tensor_view.h"
#include "transport/back_pressure.h"
#include "transport/journal.h"
#include "transport/urgent_commits.h"

namespace tensortap::detail {

/// A record on its way into the ring.
struct Message {
  wire::Label label;  ///< the Sender fills in the name, seq, time and framing
  std::span<const std::int64_t> shape;
  std::span<const TensorView> parts;  ///< the data: each in row-major order, one after the other
};

/// The place in the ring of a record's data, or of one fragment of it.
struct Room {
  ring::Reservation reservation;
  std::span<std::byte> data;
  std::uint64_t offset = 0;  ///< in the whole record's data
  bool last = true;

  /// For a record in one piece, whose data has turned out shorter.
  void shrink(std::size_t size) noexcept {
    const std::size_t prefix = reservation.payload().size() - data.size();
    reservation.shrink(static_cast<std::uint32_t>(prefix + size));
    data = reservation.payload().subspan(prefix);
  }
};

/// Puts records in the ring, or counts them as dropped. Any thread may call it.
class Sender {
 public:
  Sender(Session& session, TextTable& texts, const Host& host, Warnings& warnings);

  Outcome send(Site& site, Message& message, FullPolicy policy) noexcept;
  /// For `size` bytes that come later, in place of the parts. `keep` moves each Room away, to fill
  /// and commit it, or returns false if the GPU has failed.
  Outcome send_later(Site& site, Message& message, std::uint64_t size, FullPolicy policy,
                     const std::function<bool(Room&)>& keep) noexcept;
  /// Counts a record as attempted and dropped.
  Outcome give_up(Site& site, wire::Label label, wire::Reason reason) noexcept;
  /// Likewise for one whose name got no Site.
  Outcome give_up_unnamed(wire::Reason reason) noexcept;

  [[nodiscard]] std::uint64_t next_seq() const noexcept { return mailbox_.attempted.load(); }
  /// Later window records tell the writer that those below `seq` have aged out.
  void set_window_floor(std::uint64_t seq) noexcept { window_floor_ = seq; }

  /// More data than this is sent in fragments.
  [[nodiscard]] std::uint32_t fragment_size() const noexcept { return fragment_size_; }
  [[nodiscard]] Journal& journal() noexcept { return journal_; }
  [[nodiscard]] BackPressure& back_pressure() noexcept { return back_pressure_; }
  [[nodiscard]] UrgentCommits& urgent_commits() noexcept { return urgent_commits_; }

 private:
  template <typename Deliver>
  Outcome send_by(Site& site, Message& message, std::uint64_t size, FullPolicy policy,
                  const Deliver& deliver) noexcept;
  template <typename Deliver>
  [[gnu::noinline]] Outcome send_fragments(Site& site, Message& message, std::uint64_t size,
                                           FullPolicy policy, const Deliver& deliver) noexcept;
  /// A name's first non-finite value, after finite ones or none, is committed urgently or, if it
  /// was dropped, still reaches the alerts.
  void note_finiteness(Site& site, const Message& message, Outcome outcome) noexcept;
  /// Reserves, and writes what comes before the data.
  Room reserve(ring::Claim& claim, const Message& message) const noexcept;
  Outcome drop(Site& site, const wire::Label& label, wire::Reason reason) noexcept;

  Warnings& warnings_;
  wire::Mailbox& mailbox_;
  ring::Producer producer_;
  Journal journal_;
  BackPressure back_pressure_;
  UrgentCommits urgent_commits_;
  std::uint32_t fragment_size_;
  std::atomic<std::uint64_t> window_floor_ = 0;
};

}  // namespace tensortap::detail
