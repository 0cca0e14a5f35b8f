#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "drain/growth.h"
#include "drain/trainer_end.h"
#include "tensortap/core/clock.h"
#include "tensortap/protocol/journal_reader.h"
#include "tensortap/ringbuffer/ring_consumer.h"
#include "tensortap/rundir/held_folder.h"
#include "tensortap/settings/settings.h"

namespace tensortap::writer {

/// What the writer knows of its own work.
struct Progress {
  std::uint64_t stored = 0;
  std::uint64_t refused = 0;  ///< by a disk that is low
  std::optional<std::int64_t> step;
  std::string problem;  ///< why it cannot store, or empty text
  std::string warning;  ///< what is wrong although it stores, or empty text
};

/// Keeps an attempt's status.json and gaps.json current. A write that fails is tried again later.
class Publisher {
 public:
  Publisher(const detail::HeldFolder& attempt, const detail::Settings& settings,
            const detail::ring::Memory& memory, detail::JournalReader& journal,
            const detail::ring::Consumer& consumer, const TrainerEnd& trainer);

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
  void measure_growth();
  /// Leaves in the ring what is needed to clean it up, should both processes die.
  void mark_ring() const;

  const detail::HeldFolder& attempt_;
  const detail::Settings& settings_;
  const detail::ring::Memory& memory_;
  detail::JournalReader& journal_;
  const detail::ring::Consumer& consumer_;
  const TrainerEnd& trainer_;
  std::optional<std::string> death_;  ///< how the trainer died, once that has been asked
  int recording_ranks_;
  Growth growth_;
  detail::Clock::time_point next_due_;
  detail::Clock::time_point next_measurement_;
  std::uint64_t dropped_in_gaps_file_ = 0;
  std::map<std::uint64_t, Gap> unfinished_;  ///< by seq, which a record's fragments share
};

}  // namespace tensortap::writer
