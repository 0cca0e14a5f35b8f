#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "codecs/deflate.h"
#include "compact/compact_image.h"
#include "compact/directory.h"
#include "tensortap/storage/id_map.h"
#include "tensortap/storage/segment.h"
#include "write/text_writer.h"

namespace tensortap::detail {

/// Makes one compact segment of other segments' rows. It holds one block of them in memory. Any
/// thread may use it, since it touches nothing but its own file.
class CompactWriter {
 public:
  /// `most_rows` is how many will come, at most.
  CompactWriter(const std::filesystem::path& attempt, SegmentName name, std::uint64_t block_rows,
                std::uint64_t most_rows);

  /// Says that all the rows of `segment` come next.
  void note_origins(const Segment& segment);
  /// Takes a checked row and its bytes. Throws DamageError if those are damaged.
  void add(const Segment& segment, Row row, std::uint64_t number);

  /// Writes, syncs and renames the file, which must have a row. It covers the ring positions from
  /// `first` to `last`.
  LedgerEntry finish(const Commit& first, const Commit& last, std::uint64_t flags);

 private:
  using CurveKey = std::tuple<std::uint32_t, std::uint32_t, Kind>;  // name, mode
  struct Curve {
    CurveKey key;
    std::vector<Stretch> stretches{};
  };

  std::uint32_t curve_of(const Row& row);
  void move_slice(const Segment& segment, Row& row, std::uint64_t number);
  void flush_block();
  void write_chunk(std::span<const std::uint32_t> order);
  /// May be called again with more, as long as all so far has filled whole chunks.
  void write_table(Table table, std::span<const std::byte> elements, std::size_t element_size,
                   std::size_t per_chunk);
  void write_curves();
  void write_summary();

  std::filesystem::path path_;
  Locator locator_;
  Commit commit_;
  Directory directory_;
  Spool chunks_;
  Spool heap_;
  TextWriter texts_;
  PlaneDeflater deflater_;
  std::vector<PlaneStart> planes_;

  std::vector<Curve> curves_;  // in the order of their first rows, until `write_curves`
  std::map<CurveKey, std::uint32_t> curve_numbers_;
  IdMap latest_curve_;  // by name: 1 + a curve's number

  std::vector<RowWords> block_;  // each first word is its curve's number, until `flush_block`
  std::vector<std::uint64_t> columns_;
  std::vector<std::byte> slice_;
  std::vector<std::byte> pending_heap_;
};

}  // namespace tensortap::detail
