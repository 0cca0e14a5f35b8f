#include "tensortap/storage/segment_format.h"

#include <fmt/format.h>

#include "format/checksum.h"
#include "tensortap/rundir/run_folder.h"

namespace tensortap::detail {

std::string_view series_name(Series series) {
  static constexpr std::array<std::string_view, series_count> names{
      "values", "stats", "histograms", "tensors", "window", "summaries"};
  return names.at(slot_of(series));
}

std::string segment_file_name(SegmentName name) {
  return fmt::format("{}-{:06}.h5", series_name(name.series), name.number);
}

std::string segment_file_name(const Locator& locator) {
  return segment_file_name(SegmentName{locator.series, locator.number});
}

std::string name_index_file_name(const Locator& locator) {
  return fmt::format("{}-{:06}.idx", series_name(locator.series), locator.number);
}

bool is_valid(const Locator& locator) noexcept {
  // Far above any real segment, and low enough that no sum of offsets and sizes overflows.
  constexpr std::uint64_t most_bytes = std::uint64_t{1} << 50U;
  constexpr std::uint64_t most_rows = std::uint64_t{1} << 31U;
  const Offsets& at = locator.offsets;
  return locator.magic == segment_magic && locator.checksum == checksum_of(locator) &&
         locator.version >= 1 && locator.version <= format_version &&
         slot_of(locator.series) < series_count &&
         locator.capacity.within({most_rows, most_rows, most_rows, most_bytes}) &&
         std::max({at.commits, at.texts, at.text_bytes, at.zones, at.index, at.heap}) <= most_bytes;
}

bool is_valid(const Commit& commit, const Locator& locator) noexcept {
  return commit.checksum == checksum_of(commit) && commit.used.within(locator.capacity);
}

std::uint64_t file_size(const Locator& locator, const Extents& extents) noexcept {
  return locator.offsets.heap == 0
             ? locator.offsets.index + (extents.rows * row_size(locator.series))
             : locator.offsets.heap + extents.heap;
}

}  // namespace tensortap::detail
