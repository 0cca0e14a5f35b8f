#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/core/clock.h"
#include "tensortap/protocol/journal_reader.h"
#include "tensortap/ringbuffer/ring_consumer.h"
#include "tensortap/rundir/request_files.h"

namespace tensortap::writer {

/// Checks an attempt's requests, hands them to the trainer one at a time, and stores the answers.
/// A request stays until it is answered, and the mailbox tells a restarted writer which one the
/// trainer has. It never throws: what fails is tried again.
class RequestDesk {
 public:
  /// Serves `trigger`, which needs nothing of the trainer and so works on one that hangs.
  using OnTrigger = std::function<detail::Answer(const detail::Request&)>;

  RequestDesk(std::filesystem::path attempt, detail::wire::Mailbox& mailbox,
              detail::JournalReader& journal, const detail::ring::Consumer& consumer,
              OnTrigger on_trigger);

  /// Whether `serve` may have something to do.
  [[nodiscard]] bool has_work() const noexcept;
  /// After storing. It looks at the folder only now and then.
  void serve() noexcept;
  /// Answers what is left, and takes no more.
  void close() noexcept;

 private:
  void serve_all(bool ended) noexcept;
  std::optional<detail::Answer> advance(const detail::Request& request, bool ended);
  std::optional<detail::Answer> take_reply(const detail::Request& request, bool ended);
  void pass_on(const detail::Request& request, const std::string& value);

  std::filesystem::path attempt_;
  detail::wire::Mailbox& mailbox_;
  detail::JournalReader& journal_;
  const detail::ring::Consumer& consumer_;
  OnTrigger on_trigger_;
  detail::Clock::time_point next_look_;
  /// The ring position that must be stored before the trainer's reply is given.
  std::optional<std::uint64_t> reply_position_;
};

}  // namespace tensortap::writer
