#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "tensortap/core/clock.h"
#include "tensortap/protocol/journal_reader.h"
#include "tensortap/ringbuffer/ring_consumer.h"

namespace tensortap::writer {

/// What the writer knows of its own work.
struct Progress {
  std::uint64_t stored = 0;
  std::optional<std::int64_t> step;
  std::string problem;  ///< why it cannot store, or empty text
};

/// Keeps an attempt's status.json and gaps.json current. A write that fails is tried again later.
class Publisher {
 public:
  Publisher(std::filesystem::path attempt, detail::JournalReader& journal,
            const detail::ring::Consumer& consumer);

  void publish(const Progress& progress);
  /// Does nothing if it has published lately.
  void publish_now_and_then(const Progress& progress);

  /// Remembers a record that its producer began and will never finish.
  void note_unfinished(const detail::ring::Entry& entry);
  /// Once the trainer has closed or died: nothing if it ended in good order.
  std::optional<std::string> crash_cause();
  /// Says how the run ended. Without a problem, all that is unaccounted for is abandoned; with
  /// one, it is still in the ring. False if that could not be written.
  bool publish_end(const Progress& progress);

 private:
  RankStatus status_of(const Progress& progress);

  std::filesystem::path attempt_;
  detail::JournalReader& journal_;
  const detail::ring::Consumer& consumer_;
  detail::Clock::time_point next_due_;
  std::uint64_t dropped_in_gaps_file_ = 0;
  std::map<std::uint64_t, Gap> unfinished_;  ///< by seq, which a record's fragments share
};

}  // namespace tensortap::writer
