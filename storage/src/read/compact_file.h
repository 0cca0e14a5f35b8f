#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compact/directory.h"
#include "read/record_chunk.h"
#include "tensortap/storage/name_index.h"
#include "tensortap/storage/segment_texts.h"

namespace tensortap::detail {

/// The records of one name, mode and kind.
struct StoredCurve {
  std::string name;
  std::string mode;
  std::vector<Stretch> stretches;  ///< one for each block that has any, in order

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(stretches.front().kind); }
};

/// The tables of a compact segment. Whatever is damaged gives nothing. One thread at a time.
class CompactFile {
 public:
  /// `fd` and `path` must outlive it.
  CompactFile(const Fd& fd, const std::filesystem::path& path, Series series, Directory directory);
  CompactFile(const CompactFile&) = delete;
  CompactFile& operator=(const CompactFile&) = delete;
  ~CompactFile() = default;

  [[nodiscard]] const Directory& directory() const noexcept { return directory_; }
  [[nodiscard]] RecordChunk chunk(std::uint64_t number, bool shared) const {
    return {fd_, path_, directory_, number, shared};
  }
  /// The elements in one chunk of any table but the records.
  [[nodiscard]] std::optional<std::vector<std::byte>> elements(Table table,
                                                               std::uint64_t chunk) const;
  [[nodiscard]] SegmentTexts texts() const;
  /// Those of `name`, or all, by name. One name's take one chunk of the table, or a few.
  [[nodiscard]] std::optional<std::vector<StoredCurve>> curves(
      std::optional<std::string_view> name) const;

  /// As NameIndex::read.
  [[nodiscard]] bool read_points(std::span<const Stretch> stretches, unsigned words, bool shared,
                                 std::vector<Point>& points);
  /// Where each row of a block lies, counted from the block's start. Empty if that is damaged.
  [[nodiscard]] std::span<const std::uint32_t> places_in(std::uint64_t block);

  /// Whether every chunk of every table passes its checksum.
  [[nodiscard]] bool intact() const;

 private:
  [[nodiscard]] bool append_points(RecordChunk& chunk, std::uint64_t begin, std::uint64_t end,
                                   unsigned words, std::vector<Point>& points) const;

  const Fd& fd_;
  const std::filesystem::path& path_;
  Series series_;
  Directory directory_;
  // The next name's points mostly lie in the same chunks: one for each block.
  std::vector<std::optional<RecordChunk>> latest_chunks_;
  std::optional<std::uint64_t> placed_block_;
  std::vector<std::uint32_t> places_;
};

}  // namespace tensortap::detail
