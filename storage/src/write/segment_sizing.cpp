#include "write/segment_sizing.h"

namespace tensortap::detail {
namespace {

constexpr std::uint64_t kib = 1024;
constexpr std::uint64_t mib = 1024 * kib;
constexpr std::uint64_t growth = 4;

Extents smallest(Series series) {
  // What sealing trims may start large.
  if (series == Series::stats) return {.rows = 4096, .texts = 256, .text_bytes = 8 * kib};
  const std::uint64_t heap = series == Series::values ? 64 * kib : 4 * mib;
  return {.rows = 128, .texts = 128, .text_bytes = 4 * kib, .heap = heap};
}

}  // namespace

SegmentLimits segment_limits(std::uint64_t memory_limit, std::optional<std::uint64_t> share) {
  // Compacting and thinning hold a few hundred bytes for each row of one segment.
  constexpr std::uint64_t memory_per_row = 512;
  // Small enough that expiring one takes little of what is kept.
  constexpr std::uint64_t segments_per_share = 16;
  SegmentLimits limits{std::clamp(memory_limit / memory_per_row, kib, 256 * kib), 1024 * mib};
  if (share) limits.bytes = std::clamp(*share / segments_per_share, 32 * kib, limits.bytes);
  // Thinning takes more memory for each row than joining does.
  limits.compact_rows = limits.rows * (share ? 4 : 8);
  return limits;
}

Extents next_capacity(Series series, const LedgerEntry* previous, const Extents& needed,
                      const SegmentLimits& limits) {
  const Extents least = smallest(series);
  const Extents used = previous != nullptr ? previous->commit.used : Extents{};
  const Extents before = previous != nullptr ? previous->locator.capacity : Extents{};
  const std::uint64_t size = row_size(series);

  // Compaction leaves a sixth of the statistics, and `close` waits while it copies any heap.
  constexpr std::uint64_t most_to_compact = 256 * mib;
  std::uint64_t bytes = series == Series::stats ? 2 * limits.bytes : limits.bytes;
  if (!holds_bulk(series)) bytes = std::min(bytes, most_to_compact);

  Extents capacity;
  // Twice the rows that would fill the largest segment, at the recent size of a record.
  const std::uint64_t per_row = size + (used.rows > 0 ? used.heap / used.rows : 0);
  const std::uint64_t useful_rows = std::max(least.rows, 2 * bytes / per_row);
  const std::uint64_t row_bytes = series == Series::stats ? bytes : bytes * 3 / 4;
  capacity.rows = std::min(
      {std::max(least.rows, used.rows * growth), useful_rows, limits.rows, row_bytes / size});
  if (series != Series::stats) {
    const std::uint64_t wanted = std::max({least.heap, used.heap * growth, needed.heap * growth});
    capacity.heap = std::min(wanted, bytes - (capacity.rows * size));
  }

  const bool texts_ran_out = used.texts + needed.texts > before.texts ||
                             used.text_bytes + needed.text_bytes > before.text_bytes;
  const std::uint64_t text_growth = texts_ran_out ? growth : 2;
  capacity.texts = std::min(std::max(least.texts, used.texts * text_growth), limits.rows / 4);
  capacity.text_bytes =
      std::min(std::max(least.text_bytes, used.text_bytes * text_growth), limits.rows * 32);

  return {std::max(capacity.rows, needed.rows), std::max(capacity.texts, needed.texts),
          std::max(capacity.text_bytes, needed.text_bytes), std::max(capacity.heap, needed.heap)};
}

}  // namespace tensortap::detail
