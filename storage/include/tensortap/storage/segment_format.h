#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>

#include "tensortap/core/payload.h"
#include "tensortap/kind.h"
#include "tensortap/stats.h"

// The bytes of a plain segment, which docs/internals/format.md explains. They are stored in runs,
// so they never change. A compact one differs as src/compact/directory.h says.
//
//   | Locator | HDF5 header | commits | texts | text_bytes | zones | index | heap |
//   0         512
namespace tensortap::detail {

static_assert(std::endian::native == std::endian::little, "runs are little-endian");

inline constexpr std::uint64_t user_block_size = 512;
inline constexpr std::array<char, 8> segment_magic{'T', 'T', 'A', 'P', 'S', 'E', 'G', '\n'};

/// Steps from `first` to `last`, inclusive. Every step unless told otherwise.
struct StepRange {
  std::int64_t first = std::numeric_limits<std::int64_t>::min();
  std::int64_t last = std::numeric_limits<std::int64_t>::max();

  static constexpr StepRange none() noexcept {
    return {std::numeric_limits<std::int64_t>::max(), std::numeric_limits<std::int64_t>::min()};
  }
  [[nodiscard]] constexpr bool empty() const noexcept { return first > last; }
  [[nodiscard]] constexpr bool holds(std::int64_t step) const noexcept {
    return first <= step && step <= last;
  }
  [[nodiscard]] constexpr StepRange within(StepRange other) const noexcept {
    return {std::max(first, other.first), std::min(last, other.last)};
  }
  [[nodiscard]] constexpr bool meets(StepRange other) const noexcept {
    return !within(other).empty();
  }
  constexpr void include(StepRange other) noexcept {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
  constexpr void include(std::int64_t step) noexcept { include({step, step}); }
};

/// A number of elements for each dataset that fills up.
struct Extents {
  std::uint64_t rows = 0;
  std::uint64_t texts = 0;
  std::uint64_t text_bytes = 0;
  std::uint64_t heap = 0;

  [[nodiscard]] constexpr bool within(const Extents& limit) const noexcept {
    return rows <= limit.rows && texts <= limit.texts && text_bytes <= limit.text_bytes &&
           heap <= limit.heap;
  }
};

/// Where each dataset starts in the file.
struct Offsets {
  std::uint64_t commits = 0;
  std::uint64_t texts = 0;
  std::uint64_t text_bytes = 0;
  std::uint64_t zones = 0;
  std::uint64_t index = 0;  ///< in a compact segment: the directory
  std::uint64_t heap = 0;   ///< 0 in a plain segment of statistics, which has none

  bool operator==(const Offsets&) const = default;
};

/// The start of the HDF5 user block. It repeats what the HDF5 header says, so that reading needs
/// no libhdf5, which is slow, takes a global lock and is not safe on damaged files.
struct Locator {
  std::array<char, 8> magic = segment_magic;
  std::uint32_t version = 0;
  Series series = Series::values;
  std::array<std::uint8_t, 3> reserved{};
  std::uint64_t number = 0;
  Offsets offsets{};
  Extents capacity{};  ///< as created; sealing trims the last dataset
  std::uint64_t checksum = 0;
};
static_assert(sizeof(Locator) == 112);

/// How much of a segment readers may see.
struct Commit {
  static constexpr std::uint64_t sealed = 1;     ///< nothing more will be appended
  static constexpr std::uint64_t unordered = 2;  ///< some row has a lower step than one before it
  static constexpr std::uint64_t replacing = 4;  ///< some row has Row::replaces
  static constexpr std::uint64_t thinned = 8;    ///< it holds what is left of other segments
  static constexpr std::uint64_t compact = 16;   ///< its rows are sorted by name and compressed

  Extents used;
  std::uint64_t earlier_rows = 0;  ///< as of the commit before
  // The ring positions that it covers. The series' next segment starts where this one ends.
  std::uint64_t begin_position = 0;
  std::uint64_t end_position = 0;
  std::uint64_t stored = 0;  ///< whole records in the series, up to and including this segment
  StepRange steps = StepRange::none();
  std::uint64_t first_seq = std::numeric_limits<std::uint64_t>::max();  ///< the lowest
  std::uint64_t last_seq = 0;                                           ///< the highest
  std::uint64_t settled_seq = 0;  ///< every series has committed what it was given below this seq
  std::uint64_t flags = 0;
  std::uint64_t checksum = 0;

  [[nodiscard]] bool has(std::uint64_t flag) const noexcept { return (flags & flag) != 0; }
};
static_assert(sizeof(Commit) == 120);

/// Where a compact segment has the rows of one that went into it.
struct Origin {
  std::uint64_t begin_position = 0;
  std::uint64_t first_row = 0;
};

/// Ids from here up are shapes, such as "[32,128]", and hold within one segment only.
inline constexpr std::uint32_t first_shape_id = std::uint32_t{1} << 31U;

struct TextRow {
  std::uint32_t id = 0;
  std::uint32_t offset = 0;  ///< in text_bytes
  std::uint32_t size = 0;
  std::uint32_t checksum = 0;  ///< of the text, seeded with the id
};

inline constexpr std::uint64_t rows_per_zone = 256;

/// The steps of one full run of `rows_per_zone` rows.
struct Zone {
  StepRange steps;
  std::uint64_t checksum = 0;
};

/// No row describes more of a record than this, so that it is hashed while it is in the cache.
inline constexpr std::uint64_t max_slice_bytes = std::uint64_t{1} << 20U;

/// The part of a record that one row describes.
struct Slice {
  std::uint64_t offset = 0;  ///< in the heap
  std::uint64_t size = 0;    ///< in the heap
  std::uint64_t start = 0;   ///< in the record
  std::uint64_t length = 0;  ///< in the record, which is after decoding
  std::uint64_t hash = 0;    ///< of the bytes in the heap
  double value = 0;          ///< with Row::scalar
};

/// One row of the index. The file holds its first `row_size` bytes.
struct Row {
  static constexpr std::uint8_t partial = 1;   ///< a later row with this seq goes on
  static constexpr std::uint8_t replaces = 2;  ///< see Piece::replaces
  static constexpr std::uint8_t scalar = 4;    ///< a dense tensor of one element
  static constexpr std::size_t kind_word = sizeof(Slice) / sizeof(std::uint64_t);

  std::uint32_t checksum;  ///< of the rest of the row, seeded with its number
  std::uint32_t parity;    ///< tells which record a damaged row was
  std::int64_t step;
  std::uint64_t seq;
  std::int64_t ns_since_epoch;
  std::uint32_t name;
  std::uint32_t mode;
  std::uint32_t attributes;
  std::uint32_t shape;
  std::uint32_t call;
  DType dtype = DType::float32;
  Layout layout;
  Encoding encoding;
  std::uint8_t flags;
  std::array<std::uint64_t, 9> body;  ///< Stats, or a Slice and then a summary's kind

  [[nodiscard]] bool has(std::uint8_t flag) const noexcept { return (flags & flag) != 0; }
  [[nodiscard]] Stats stats() const noexcept { return std::bit_cast<Stats>(body); }
  [[nodiscard]] Slice slice() const noexcept {
    return {body[0], body[1], body[2], body[3], body[4], std::bit_cast<double>(body[5])};
  }
  void set_slice(const Slice& slice) noexcept { std::memcpy(body.data(), &slice, sizeof slice); }
  /// Whether its bytes are not in the heap, but are Slice::value in its dtype.
  [[nodiscard]] bool lives_in_value() const noexcept { return has(scalar) && slice().size == 0; }
  /// Inverted, so that a row of zeros fails.
  [[nodiscard]] std::uint32_t expected_parity() const noexcept {
    const auto bits = static_cast<std::uint64_t>(step);
    return ~(static_cast<std::uint32_t>(bits ^ (bits >> 32U)) ^ name ^ mode ^ call);
  }
};
static_assert(sizeof(Row) == 128 && offsetof(Row, body) == 56);

/// Makes `commit` tell of one more row, except in `used`.
inline void note_row(Commit& commit, const Row& row) noexcept {
  if (row.step < commit.steps.last) commit.flags |= Commit::unordered;
  if (row.has(Row::replaces)) commit.flags |= Commit::replacing;
  if (!row.has(Row::partial)) ++commit.stored;
  commit.steps.include(row.step);
  commit.first_seq = std::min(commit.first_seq, row.seq);
  commit.last_seq = std::max(commit.last_seq, row.seq);
}

constexpr std::size_t row_size(Series series) noexcept {
  if (series == Series::stats) return offsetof(Row, body) + sizeof(Stats);
  const std::size_t kind = series == Series::summaries ? sizeof(std::uint64_t) : 0;
  return offsetof(Row, body) + sizeof(Slice) + kind;
}

/// The kind of all the series' records. Not for summaries, of which each row has its own.
constexpr Kind kind_of(Series series) noexcept {
  if (series == Series::stats) return Kind::stats;
  return series == Series::histograms ? Kind::histogram : Kind::tensor;
}

constexpr Kind kind_of(Series series, const Row& row) noexcept {
  return series == Series::summaries ? static_cast<Kind>(row.body[Row::kind_word])
                                     : kind_of(series);
}

constexpr bool holds_kind(Series series, Kind kind) noexcept {
  if (kind != Kind::tensor) return series == series_of_reduced(kind);
  return series == Series::values || series == Series::tensors || series == Series::window;
}

/// Whole tensors, which expire or age out. The other series are curves, which are compacted.
constexpr bool holds_bulk(Series series) noexcept {
  return series == Series::tensors || series == Series::window;
}

/// The elements that an Encoding sees in a row's slice. A reducer's are mostly doubles.
inline DType encoded_dtype(Series series, const Row& row) noexcept {
  if (kind_of(series, row) == Kind::tensor) return row.dtype;
  return row.slice().length % sizeof(double) == 0 ? DType::float64 : DType::uint8;
}

inline constexpr std::array<Series, series_count> every_series{
    Series::values,  Series::stats,  Series::histograms,
    Series::tensors, Series::window, Series::summaries};

constexpr std::size_t slot_of(Series series) noexcept { return static_cast<std::size_t>(series); }

std::string_view series_name(Series series);

struct SegmentName {
  Series series = Series::values;
  std::uint64_t number = 0;
};

/// "stats-000012.h5"
std::string segment_file_name(SegmentName name);
std::string segment_file_name(const Locator& locator);
/// "stats-000012.idx"
std::string name_index_file_name(const Locator& locator);

/// Whether the checksum holds and the datasets lie where a writer could have put them.
bool is_valid(const Locator& locator) noexcept;
bool is_valid(const Commit& commit, const Locator& locator) noexcept;

/// Where the last dataset ends.
std::uint64_t file_size(const Locator& locator, const Extents& extents) noexcept;

}  // namespace tensortap::detail
