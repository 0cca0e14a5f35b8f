#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensortap/storage/ledger.h"

namespace tensortap::detail {

/// A plain segment with fewer rows is scanned as fast as an index is read, so it gets none.
inline constexpr std::uint64_t min_indexed_rows = 1024;

/// What a curve needs of one whole record.
struct Point {
  std::int64_t step = 0;
  std::uint64_t tag = 0;                ///< call << 32 | attributes << 8 | Row::flags
  std::array<std::uint64_t, 9> body{};  ///< Stats, or else Slice::value alone

  static Point of(const Row& row, Series series) noexcept;
  static std::uint64_t tag_of(std::uint32_t call, std::uint32_t attributes,
                              std::uint8_t flags) noexcept {
    return std::uint64_t{call} << 32U | std::min(attributes, 0xFFFFFFU) << 8U | flags;
  }
  [[nodiscard]] std::uint32_t call() const noexcept {
    return static_cast<std::uint32_t>(tag >> 32U);
  }
  /// The id of its attributes. Those that do not fit share the highest value.
  [[nodiscard]] std::uint32_t attributes() const noexcept {
    return static_cast<std::uint32_t>(tag) >> 8U;
  }
  [[nodiscard]] bool has(std::uint8_t flag) const noexcept { return (tag & flag) != 0; }
  [[nodiscard]] Stats stats() const noexcept { return std::bit_cast<Stats>(body); }
  [[nodiscard]] double value() const noexcept { return std::bit_cast<double>(body[0]); }
};

/// The whole records of one name, mode and kind in one segment.
struct NameGroup {
  std::uint64_t name_hash = 0;  ///< in an index file
  std::uint32_t name = 0;
  std::uint32_t mode = 0;
  std::uint32_t records = 0;
  std::uint32_t last_row = 0;
  StepRange steps = StepRange::none();
  std::uint64_t offset = 0;  ///< rises in the order of the groups' first rows
  Kind kind = Kind::tensor;
};

/// A sealed segment's points, by name and in columns, so that one name's curve is a few reads.
/// They come from a compact segment itself, or from the index file beside a plain one. Whenever it
/// gives nothing, scan the segment instead. One thread at a time.
class NameIndex {
 public:
  static constexpr std::size_t column_count = sizeof(Point) / sizeof(std::uint64_t);

  /// A column that rises evenly, as most steps and counts do, is not stored.
  struct Column {
    std::uint64_t first_or_offset = 0;
    std::uint64_t stride_or_checksum = 0;
  };
  /// The name and the mode follow it.
  struct GroupHeader {
    std::uint64_t checksum = 0;  ///< of the rest, texts included
    std::uint32_t name_size = 0;
    std::uint32_t mode_size = 0;
    std::uint64_t stored_columns = 0;  ///< one bit for each
    std::array<Column, column_count> columns{};
  };
  struct Details {
    GroupHeader header{};  ///< in an index file
    std::string name;
    std::string mode;
  };

  /// What answers for one of the two kinds of file.
  class Source {
   public:
    Source() = default;
    Source(const Source&) = delete;
    Source& operator=(const Source&) = delete;
    virtual ~Source() = default;

    virtual std::span<const NameGroup> groups() = 0;
    virtual std::span<const NameGroup> candidates(std::string_view name) = 0;
    virtual std::optional<Details> details(const NameGroup& group) = 0;
    virtual bool read(const NameGroup& group, const Details& details, unsigned words,
                      std::vector<Point>& points) = 0;
  };

  /// Nothing if it is missing, damaged or another segment's.
  static std::optional<NameIndex> open(const std::filesystem::path& attempt,
                                       const LedgerEntry& entry);

  /// Costs in proportion to the segment's names.
  [[nodiscard]] std::span<const NameGroup> groups() const { return source_->groups(); }
  /// Those of `name` and, very rarely, of another. Valid until the next call.
  [[nodiscard]] std::span<const NameGroup> candidates(std::string_view name) const {
    return source_->candidates(name);
  }
  /// Nothing if the index is damaged.
  [[nodiscard]] std::optional<Details> details(const NameGroup& group) const {
    return source_->details(group);
  }

  /// Replaces `points`, filling only the words of `body` that have a bit in `words`. False if
  /// they are damaged.
  [[nodiscard]] bool read(const NameGroup& group, const Details& details, unsigned words,
                          std::vector<Point>& points) const {
    return source_->read(group, details, words, points);
  }

 private:
  explicit NameIndex(std::shared_ptr<Source> source) : source_(std::move(source)) {}

  std::shared_ptr<Source> source_;
};

}  // namespace tensortap::detail
