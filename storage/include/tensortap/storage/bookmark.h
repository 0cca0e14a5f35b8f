#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "tensortap/storage/segment.h"

namespace tensortap::detail {

/// How far a series has been read, in a form that outlasts the segments.
struct Bookmark {
  // So many rows into the segment that began at this ring position:
  std::uint64_t position = 0;
  std::uint64_t row = 0;
  std::uint64_t next_seq = 0;  ///< above that of every row so far

  /// Whether nothing of that segment has been read.
  [[nodiscard]] bool is_before(const Commit& commit) const noexcept {
    return position < commit.begin_position || (position == commit.begin_position && row == 0);
  }

  /// The number of the next row. Nothing if thinning has lost the place: go by `next_seq` then,
  /// which is less exact, since the records of several threads are not quite in its order.
  [[nodiscard]] std::optional<std::uint64_t> row_in(const Segment& segment) const {
    if (is_before(segment.commit())) return 0;
    return segment.moved_row(position, row);
  }

  /// Moves past a row of the segment with that commit.
  void pass(const Commit& commit, const Row& passed, std::uint64_t number) noexcept {
    *this = {commit.begin_position, number + 1, std::max(next_seq, passed.seq + 1)};
  }
};

}  // namespace tensortap::detail
