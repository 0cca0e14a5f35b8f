#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flight/earlier_windows.h"
#include "tensortap/alert.h"
#include "tensortap/protocol/journal_reader.h"
#include "tensortap/rundir/request_files.h"
#include "tensortap/rundir/trigger_file.h"
#include "tensortap/settings/settings.h"
#include "tensortap/storage/attempt_writer.h"

namespace tensortap::writer {

/// Decides what the window keeps. Triggers reach triggers.json before anything is discarded, and
/// what a restarted writer has forgotten only makes it keep more. Its members throw as the store's
/// do, and may then be called again.
class FlightRecorder {
 public:
  FlightRecorder(std::filesystem::path attempt, const detail::Settings& settings,
                 detail::JournalReader& journal);

  /// For StoreOptions::window_size.
  [[nodiscard]] std::uint64_t window_size() const noexcept { return window_size_; }

  /// For each piece that is appended.
  void note(const detail::Piece& piece) {
    next_seq_ = std::max(next_seq_, piece.seq + 1);
    if (piece.series == detail::Series::window) note_window_piece(piece);
  }

  /// alerts.json has new ones.
  void note_alerts() noexcept { alerts_unread_ = true; }

  /// After each commit: takes up new triggers, then discards what has aged. With `caught_up`, the
  /// ring is empty.
  void tend(detail::AttemptWriter& store, bool caught_up);

  /// `tensortap trigger`. The same `request` twice in a row counts once.
  detail::Answer command(detail::AttemptWriter& store, const detail::Request& request,
                         std::optional<std::int64_t> step);

  /// After the last `tend` and the seal: discards all that no trigger keeps.
  void finish(detail::AttemptWriter& store, const std::optional<std::string>& crash_cause,
              std::optional<std::int64_t> step);

 private:
  /// The first window record of a step.
  struct Mark {
    std::uint64_t seq = 0;
    std::uint64_t floor = 0;
    std::int64_t step = 0;
    std::string_view mode;
  };
  struct Event {
    std::string_view source;
    std::string reason;
    std::optional<std::int64_t> step;
    std::uint64_t seq = 0;         ///< of the first record after it
    std::optional<Claim> claim{};  ///< unset: as its source and reason say
  };
  /// A trigger that is waiting for the steps after it.
  struct Wait {
    std::size_t trigger = 0;
    std::optional<std::int64_t> step;
    std::uint64_t next_seq = 0;  ///< the marks below it have been counted
    std::int64_t steps_left = 0;
  };

  void load();
  void note_window_piece(const detail::Piece& piece);
  [[nodiscard]] Event event_of(const Alert& alert) const;
  void fire_alerts(detail::AttemptWriter& store);
  void fire(detail::AttemptWriter& store, const Event& event);
  /// Sets its `kept`, or says in its note why not.
  void admit(detail::AttemptWriter& store, Claim claim, detail::SeqRange range,
             detail::TriggerEntry& entry);
  void make_room(detail::AttemptWriter& store);
  void end_waits(detail::AttemptWriter& store);
  void measure(detail::AttemptWriter& store, detail::TriggerEntry& entry) const;
  [[nodiscard]] std::vector<detail::SeqRange> kept() const;
  void save();

  std::filesystem::path attempt_;
  detail::JournalReader& journal_;
  std::uint64_t window_size_;
  std::uint64_t most_kept_;
  std::uint64_t most_with_spare_;
  std::int64_t steps_after_;

  bool loaded_ = false;
  bool alerts_unread_ = true;
  bool unsaved_ = false;
  detail::TriggerFile file_;
  EarlierWindows earlier_;
  std::uint64_t next_seq_ = 0;
  std::deque<Mark> marks_;
  std::vector<Wait> waits_;
};

}  // namespace tensortap::writer
