#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "format/file_io.h"
#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/ledger.h"
#include "tensortap/storage/segment_texts.h"
#include "write/heap_writer.h"
#include "write/text_writer.h"

namespace tensortap::detail {

/// Fills one new plain segment. After a failure it is of no more use.
class SegmentWriter {
 public:
  /// Creates the file, with `start` as its first commit.
  SegmentWriter(const std::filesystem::path& attempt, SegmentName name, const Extents& capacity,
                const Commit& start, bool fsync);
  SegmentWriter(const SegmentWriter&) = delete;
  SegmentWriter& operator=(const SegmentWriter&) = delete;
  ~SegmentWriter() = default;

  /// The most room that the piece can take.
  static Extents most_for(const Piece& piece) noexcept;

  /// False, with nothing changed, if the piece does not fit.
  [[nodiscard]] bool append(const Piece& piece);
  /// Appends another segment's row, and its slice as that segment holds it. It must fit.
  void append_copy(const SegmentTexts& texts, Row row, std::span<const std::byte> stored);
  /// Writes all that was appended, without showing it to readers.
  void flush();
  /// Shows what was flushed.
  void publish();
  /// Throws if a write has failed after it returned.
  void check() const { check_written(fd_, path_); }

  [[nodiscard]] const Locator& locator() const noexcept { return locator_; }
  /// What `publish` will write. The caller sets the positions and `settled_seq`.
  [[nodiscard]] Commit& next_commit() noexcept { return next_; }
  [[nodiscard]] bool has_news() const noexcept { return next_.used.rows != published_rows_; }

 private:
  void add_slices(const Piece& piece, Row& row);
  void add_row(Row& row);
  void flush_rows();

  std::filesystem::path path_;
  bool fsync_;
  Locator locator_;
  Fd fd_;
  Commit next_;
  std::uint64_t published_rows_ = 0;
  HeapWriter heap_;
  TextWriter texts_;
  std::vector<std::byte> rows_;
  std::vector<Zone> zones_;
  StepRange zone_steps_ = StepRange::none();
  std::vector<std::byte> encoded_;
};

/// Marks an open segment as sealed, trims it, indexes one of whole tensors, and updates `entry`. It
/// may be repeated after a kill at any point. False if the segment is missing or has no readable
/// commit.
bool seal_segment(const std::filesystem::path& attempt, LedgerEntry& entry, bool fsync);

/// Deletes a segment and its index.
void remove_segment(const std::filesystem::path& attempt, const Locator& locator);

}  // namespace tensortap::detail
