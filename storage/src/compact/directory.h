#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/checksum.h"
#include "tensortap/core/file.h"
#include "tensortap/storage/segment_format.h"

// The bytes of a compact segment, which docs/internals/format.md explains. They are stored in runs,
// so they never change.
//
//   | Locator | HDF5 metadata and the tables' chunks | commits | directory | heap |
//
// Its rows keep their numbers, but lie in another order: each block of them is sorted by name. A
// row's `place` is where it lies.
namespace tensortap::detail {

/// Large enough that deflate's cost for each plane is small, and small enough to read one name.
inline constexpr std::uint64_t records_per_chunk = 4096;

/// A row is handled as 64-bit words. The first is its number, in place of its checks.
inline constexpr std::size_t words_per_row = sizeof(Row) / sizeof(std::uint64_t);
using RowWords = std::array<std::uint64_t, words_per_row>;
constexpr std::size_t word_at(std::size_t offset) { return offset / sizeof(std::uint64_t); }

/// The datasets that HDF5's shuffle and deflate filters encode.
enum class Table : std::uint8_t { records, curves, texts, text_bytes, extremes, marks };
inline constexpr std::size_t table_count = 6;

struct StoredChunk {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;  ///< for records, see `records_checksum`
};

inline std::uint64_t records_checksum(std::span<const std::byte> chunk,
                                      std::span<const std::byte> plane_starts) noexcept {
  return checksum(chunk.data(), chunk.size(), checksum(plane_starts.data(), plane_starts.size()));
}

struct TableLayout {
  std::uint64_t element_size = 1;
  std::uint64_t count = 0;
  std::uint64_t per_chunk = 1;
  std::vector<StoredChunk> chunks{};

  [[nodiscard]] std::uint64_t count_in(std::uint64_t chunk) const noexcept {
    return std::min(per_chunk, count - (chunk * per_chunk));
  }
};

/// The neighbouring records that one name, mode and kind has in one block. In `curves`, its name
/// and its mode follow it, padded with zeros.
struct Stretch {
  std::uint32_t first = 0;  ///< a place
  std::uint32_t rows = 0;
  std::uint32_t records = 0;   ///< those of its rows that end a record
  std::uint32_t last_row = 0;  ///< the number of the last of these
  StepRange steps = StepRange::none();
  std::uint32_t name = 0;
  std::uint32_t mode = 0;
  std::uint32_t name_size = 0;
  std::uint32_t mode_size = 0;
  std::uint64_t kind = 0;
};
static_assert(sizeof(Stretch) == 56);

/// Repeats where the chunks lie, with their checksums, so that reading needs no libhdf5.
struct Directory {
  std::uint64_t block_rows = 0;
  std::uint64_t name_width = 0;  ///< in `curves`
  std::array<TableLayout, table_count> tables{};
  std::vector<Origin> origins{};
  std::vector<StepRange> chunk_steps{};  ///< for each chunk of records
  std::string first_names{};             ///< for each chunk of curves, padded to `name_width`
  /// Where each chunk of records has a PlaneStart for each byte of a row. They follow the rest.
  std::uint64_t planes_offset = 0;

  [[nodiscard]] TableLayout& of(Table table) { return tables.at(static_cast<std::size_t>(table)); }
  [[nodiscard]] const TableLayout& of(Table table) const {
    return tables.at(static_cast<std::size_t>(table));
  }

  [[nodiscard]] std::vector<std::byte> encode() const;
  /// Nothing if it is damaged, or is not that of a segment with this commit.
  static std::optional<Directory> read(const Fd& fd, const std::filesystem::path& path,
                                       const Locator& locator, const Commit& commit);
};

}  // namespace tensortap::detail
