#include "gpu/late_stats.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tensortap/capture/device.h"
#include "tensortap/core/float_mode.h"

namespace tensortap::detail {
namespace {

Stats stats_of_row(const Summary& row) noexcept {
  const auto whole = [](double number) { return static_cast<std::uint64_t>(number); };
  Stats stats{.count = whole(row.count),
              .nan = whole(row.nan),
              .posinf = whole(row.posinf),
              .neginf = whole(row.neginf),
              .zero = whole(row.zero)};
  const double finite = row.count - row.nan - row.posinf - row.neginf;
  if (finite <= 0) return stats;
  stats.min = row.min;
  stats.max = row.max;
  // Takes the copies of `max` out again: Chan's update, solved for one of its sides.
  const double ratio = row.averaged / finite;
  const double gap = row.mean * ratio;
  const double variance = (row.std * row.std * ratio) - (gap * gap * (1 - (1 / ratio)));
  const double mean = ((row.max / row.unit) + gap) * row.unit;
  stats.mean = std::min(std::max(mean, row.min), row.max);
  stats.std = std::min(std::sqrt(std::max(variance, 0.0)) * row.unit, stats.absmax());
  return stats;
}

}  // namespace

Stats stats_from_summaries(std::span<const std::byte> rows) noexcept {
  const DefaultFloatMode mode;
  Stats stats;
  for (; rows.size() >= sizeof(Summary); rows = rows.subspan(sizeof(Summary))) {
    Summary row{};
    std::memcpy(&row, rows.data(), sizeof(row));
    stats.merge(stats_of_row(row));
  }
  return stats;
}

}  // namespace tensortap::detail
