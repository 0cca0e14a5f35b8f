#include "late_stats.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tensortap/detail/device.h"
#include "tensortap/detail/float_mode.h"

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
  long double mean = row.mean;  // whose range holds the square of any double
  long double deviation = row.std;
  if (row.averaged > finite) {
    // Takes the copies of `max` out again: Chan's update, solved for one of its sides.
    const long double ratio = static_cast<long double>(row.averaged) / finite;
    const long double gap = (mean - row.max) * ratio;
    const long double variance = (deviation * deviation * ratio) - (gap * gap * (1 - (1 / ratio)));
    mean = row.max + gap;
    deviation = std::sqrt(std::max(variance, 0.0L));
  }
  stats.mean = std::min(std::max(static_cast<double>(mean), row.min), row.max);
  stats.std = row.min == row.max ? 0 : std::min(static_cast<double>(deviation), stats.absmax());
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
