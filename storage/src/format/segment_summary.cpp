#include "tensortap/storage/segment_summary.h"

#include <cstring>
#include <utility>

#include "format/checksum.h"
#include "format/file_io.h"
#include "format/summary_writer.h"
#include "read/compact_file.h"
#include "tensortap/storage/replacements.h"

namespace tensortap::detail {
namespace {

constexpr std::array<char, 8> summary_magic{'T', 'T', 'A', 'P', 'S', 'U', 'M', '1'};

// The last bytes of an index file. The marks lie at `offset`, and the columns follow them.
struct Trailer {
  std::array<char, 8> magic = summary_magic;
  std::uint64_t commit_checksum = 0;  // ties it to its segment
  std::uint64_t shift = 0;
  std::uint64_t offset = 0;
  std::uint64_t marks_checksum = 0;
  std::array<std::uint64_t, summarised_stats.size()> column_checksums{};
  std::uint64_t checksum = 0;
};

/// In the order of `summarised_stats`.
std::array<double, summarised_stats.size()> columns_of(const Stats& stats) {
  const auto zero = static_cast<double>(stats.zero);
  return {zero,       stats.min, stats.max,   stats.absmax(),
          stats.mean, stats.std, stats.rms(), stats.l2()};
}

std::uint64_t checksum_of_all(std::span<const std::byte> bytes) {
  return checksum(bytes.data(), bytes.size());
}

bool read_from_index_file(const std::filesystem::path& attempt, const LedgerEntry& entry,
                          std::size_t column, SegmentSummary& summary) {
  const auto path = attempt / name_index_file_name(entry.locator);
  const Fd fd = open_if_exists(path);
  if (!fd) return false;
  const std::uint64_t size = size_of(fd, path);
  const std::size_t cells = summary.marks.size();
  Trailer trailer;
  if (size < sizeof trailer) return false;
  read_at(fd, path, size - sizeof trailer, writable_bytes_of(trailer));
  const auto read = [&](std::uint64_t offset, auto& elements, std::uint64_t expected) {
    const auto bytes = std::as_writable_bytes(std::span(elements));
    return read_at(fd, path, trailer.offset + offset, bytes) == bytes.size() &&
           checksum_of_all(bytes) == expected;
  };
  return trailer.magic == summary_magic && trailer.checksum == checksum_of(trailer) &&
         trailer.commit_checksum == entry.commit.checksum &&
         trailer.shift == summary.blocks.shift && trailer.offset <= size &&
         read(0, summary.marks, trailer.marks_checksum) &&
         read(cells + (column * cells * sizeof(Extremes)), summary.extremes,
              trailer.column_checksums.at(column));
}

bool read_from_compact_segment(const std::filesystem::path& attempt, const LedgerEntry& entry,
                               std::size_t column, SegmentSummary& summary) {
  const auto path = attempt / segment_file_name(entry.locator);
  const Fd fd = open_if_exists(path);
  auto directory = fd ? Directory::read(fd, path, entry.locator, entry.commit) : std::nullopt;
  if (!directory) return false;
  const CompactFile file(fd, path, entry.locator.series, std::move(*directory));
  const auto read = [&](Table table, std::size_t chunk, auto& elements) {
    const auto out = std::as_writable_bytes(std::span(elements));
    const auto bytes = file.elements(table, chunk);
    if (!bytes || bytes->size() != out.size()) return false;
    std::ranges::copy(*bytes, out.begin());
    return true;
  };
  return read(Table::marks, 0, summary.marks) && read(Table::extremes, column, summary.extremes);
}

}  // namespace

std::optional<SummaryBlocks> SummaryBlocks::of(Series series, const Commit& commit,
                                               std::size_t groups) {
  // A cell takes as much room as two compact records. Few rows are quickly scanned.
  const bool compact = commit.has(Commit::compact);
  const bool many_rows = commit.used.rows >= std::uint64_t{1} << 20U;
  const std::uint64_t least_for_compact = many_rows ? 32 : 256;
  const std::uint64_t least_rows_per_group = compact ? least_for_compact : 8;
  const std::uint64_t rows_per_block = compact ? 128 : 16;
  const std::uint64_t rows_per_group = groups == 0 ? 0 : commit.used.rows / groups;
  if ((series != Series::stats && series != Series::values) || commit.steps.empty() ||
      rows_per_group < least_rows_per_group) {
    return std::nullopt;
  }
  const std::uint64_t most = std::max<std::uint64_t>(2, rows_per_group / rows_per_block);
  SummaryBlocks blocks{.steps = commit.steps};
  while (blocks.aligned(commit.steps.last) >= most) ++blocks.shift;
  return blocks;
}

SummaryWriter::SummaryWriter(Series series, SummaryBlocks blocks, std::size_t groups)
    : series_(series),
      blocks_(blocks),
      groups_(groups),
      marks_(blocks.count() * groups),
      extremes_(marks_.size() * (series == Series::stats ? summarised_stats.size() : 1)) {}

void SummaryWriter::add(std::size_t group, std::vector<Point>& points) {
  drop_replaced(points);
  for (const Point& point : points) {
    const std::size_t cell = (blocks_.place_of(point.step) * groups_) + group;
    if (series_ == Series::stats) {
      const Stats stats = point.stats();
      const auto values = columns_of(stats);
      for (std::size_t i = 0; i < values.size(); ++i) {
        extremes_[(i * marks_.size()) + cell].include(values.at(i));
      }
      marks_[cell] |= marks_of(stats);
    } else if (point.has(Row::scalar)) {
      extremes_[cell].include(point.value());
      marks_[cell] |= marks_of(point.value());
    }
  }
}

std::optional<SegmentSummary> read_summary(const std::filesystem::path& attempt,
                                           const LedgerEntry& entry, std::size_t groups,
                                           std::string_view stat) {
  const auto place = std::ranges::find(summarised_stats, stat) - summarised_stats.begin();
  const std::size_t column = stat.empty() ? 0 : static_cast<std::size_t>(place);
  const auto blocks = SummaryBlocks::of(entry.locator.series, entry.commit, groups);
  if (!blocks || column == summarised_stats.size()) return std::nullopt;
  const std::size_t cells = blocks->count() * groups;
  SegmentSummary summary{*blocks, std::vector<Extremes>(cells), std::vector<std::uint8_t>(cells)};
  const auto read =
      entry.commit.has(Commit::compact) ? read_from_compact_segment : read_from_index_file;
  if (!read(attempt, entry, column, summary)) return std::nullopt;
  return summary;
}

}  // namespace tensortap::detail
