#include "tensortap/storage/segment_summary.h"

#include <ranges>
#include <set>

#include "format/checksum.h"
#include "format/summary_writer.h"

namespace tensortap::detail {
namespace {

constexpr std::array<char, 8> summary_magic{'T', 'T', 'A', 'P', 'S', 'U', 'M', '1'};

// The last bytes of the file. The marks lie at `offset`, and the columns follow them.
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

}  // namespace

std::optional<SummaryBlocks> SummaryBlocks::of(Series series, const Commit& commit,
                                               std::size_t groups) {
  constexpr std::uint64_t least_rows_per_group = 8;
  constexpr std::uint64_t rows_per_block = 16;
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

SummaryWriter::SummaryWriter(Series series, const Commit& commit, SummaryBlocks blocks,
                             std::size_t groups)
    : series_(series),
      commit_checksum_(commit.checksum),
      blocks_(blocks),
      groups_(groups),
      columns_(series == Series::stats ? summarised_stats.size() : 1,
               std::vector<Extremes>(blocks.count() * groups)),
      marks_(blocks.count() * groups) {}

void SummaryWriter::add(std::size_t group, std::span<const Point> points) {
  std::set<std::pair<std::int64_t, std::uint32_t>> replaced;
  for (const Point& point : std::views::reverse(points)) {
    if (!blocks_.steps.holds(point.step) || replaced.contains({point.step, point.call()})) continue;
    if (point.has(Row::replaces)) replaced.emplace(point.step, point.call());
    const std::size_t cell = (blocks_.place_of(point.step) * groups_) + group;
    if (series_ == Series::stats) {
      const Stats stats = point.stats();
      const auto values = columns_of(stats);
      for (std::size_t i = 0; i < values.size(); ++i) columns_[i][cell].include(values.at(i));
      marks_[cell] |= marks_of(stats);
    } else if (point.has(Row::scalar)) {
      columns_[0][cell].include(point.value());
      marks_[cell] |= marks_of(point.value());
    }
  }
}

void SummaryWriter::write(const DraftFile& file, std::uint64_t offset) const {
  Trailer trailer{.commit_checksum = commit_checksum_, .shift = blocks_.shift, .offset = offset};
  std::vector<std::byte> all;
  const auto append = [&](std::span<const std::byte> bytes) {
    all.insert(all.end(), bytes.begin(), bytes.end());
    return checksum_of_all(bytes);
  };
  trailer.marks_checksum = append(std::as_bytes(std::span(marks_)));
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    trailer.column_checksums.at(i) = append(std::as_bytes(std::span(columns_[i])));
  }
  trailer.checksum = checksum_of(trailer);
  append(bytes_of(trailer));
  file.write(offset, all);
}

std::optional<SegmentSummary> read_summary(const std::filesystem::path& attempt,
                                           const LedgerEntry& entry, std::size_t groups,
                                           std::string_view stat) {
  const auto place = std::ranges::find(summarised_stats, stat) - summarised_stats.begin();
  const std::size_t column = stat.empty() ? 0 : static_cast<std::size_t>(place);
  const auto blocks = SummaryBlocks::of(entry.locator.series, entry.commit, groups);
  const auto path = attempt / name_index_file_name(entry.locator);
  if (!blocks || column == summarised_stats.size()) return std::nullopt;
  const Fd fd = open_if_exists(path);
  if (!fd) return std::nullopt;

  const std::uint64_t size = size_of(fd, path);
  const std::size_t cells = blocks->count() * groups;
  Trailer trailer;
  if (size < sizeof trailer) return std::nullopt;
  read_at(fd, path, size - sizeof trailer, writable_bytes_of(trailer));
  if (trailer.magic != summary_magic || trailer.checksum != checksum_of(trailer) ||
      trailer.commit_checksum != entry.commit.checksum || trailer.shift != blocks->shift ||
      trailer.offset > size || cells > size) {
    return std::nullopt;
  }
  SegmentSummary summary{*blocks, std::vector<Extremes>(cells), std::vector<std::uint8_t>(cells)};
  const auto read = [&](std::uint64_t offset, auto& elements, std::uint64_t expected) {
    const auto bytes = std::as_writable_bytes(std::span(elements));
    return read_at(fd, path, trailer.offset + offset, bytes) == bytes.size() &&
           checksum_of_all(bytes) == expected;
  };
  if (!read(0, summary.marks, trailer.marks_checksum) ||
      !read(cells + (column * cells * sizeof(Extremes)), summary.extremes,
            trailer.column_checksums.at(column))) {
    return std::nullopt;
  }
  return summary;
}

}  // namespace tensortap::detail
