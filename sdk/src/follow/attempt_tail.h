#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <variant>
#include <vector>

#include "history/attempt_view.h"

namespace tensortap::detail {

/// What one attempt has committed that a follower has yet to give.
struct News {
  std::optional<AttemptView> view;
  std::deque<std::variant<FoundRow, Fault>> items;
};

/// A follower's place in one attempt. Between polls it holds no file.
class AttemptTail {
 public:
  AttemptTail(std::filesystem::path run, AttemptId id);

  /// Passes over all that is committed.
  void skip_to_end();

  /// Puts a bounded batch into `news`, in `seq` order, and says whether it moved on at all.
  /// `ended` must have been found out beforehand.
  bool poll(const Selection& selection, std::optional<Kind> kind, bool ended, News& news);

 private:
  struct Cursor {
    std::optional<std::uint64_t> segment;
    Bookmark mark;               // its row counts in that segment
    bool finished = false;       // with that segment
    std::uint64_t from_seq = 0;  // below which that segment's rows have been given
  };
  struct Chunk;
  /// What tells, without opening any segment properly, whether there is something new.
  struct Mark {
    std::uint64_t generation = 0;
    std::uint64_t positions = 0;
    std::uint64_t settled_seq = 0;
    bool ended = false;

    bool operator==(const Mark&) const = default;
  };

  Mark read_mark(bool ended);
  Chunk read_chunk(AttemptView& view, Series series, const Selection& selection);
  static const LedgerEntry* locate(const std::vector<LedgerEntry>& entries, const Cursor& cursor);

  std::filesystem::path run_;
  AttemptId id_;
  std::filesystem::path folder_;
  std::array<Cursor, series_count> cursors_;
  std::uint64_t generation_ = 0;
  std::vector<LedgerEntry> last_entries_;  // of each series, as of generation_
  std::optional<Mark> drained_;
};

}  // namespace tensortap::detail
