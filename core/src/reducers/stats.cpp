#include "tensortap/stats.h"

#include <algorithm>
#include <cmath>

#include "kernels/block_stats.h"
#include "kernels/partition.h"
#include "kernels/value_blocks.h"
#include "tensortap/core/float_mode.h"

namespace tensortap {
namespace {

using detail::finite_count;

/// The root of `times` the mean square.
double root_of_squares(const Stats& stats, double times) {
  const double scale = detail::safe_scale(stats.absmax());
  const double mean = stats.mean * scale;
  const double deviation = stats.std * scale;
  return std::sqrt((mean * mean + deviation * deviation) * times) / scale;
}

/// Chan's pairwise update of the mean and the deviation, where both sides have finite values.
void merge_moments(Stats& into, const Stats& other) {
  const auto own_count = static_cast<double>(finite_count(into));
  const auto other_count = static_cast<double>(finite_count(other));
  const double own_share = own_count / (own_count + other_count);
  const double other_share = other_count / (own_count + other_count);
  into.min = std::min(into.min, other.min);
  into.max = std::max(into.max, other.max);

  const double scale = detail::safe_scale(into.absmax());
  const double own_mean = into.mean * scale;
  const double other_mean = other.mean * scale;
  const double own_std = into.std * scale;
  const double other_std = other.std * scale;
  const double gap = other_mean - own_mean;
  // Moving away from the larger side's mean loses the fewest digits.
  const double mean =
      own_share >= other_share ? own_mean + gap * other_share : other_mean - gap * own_share;
  const double variance = own_share * own_std * own_std + other_share * other_std * other_std +
                          own_share * other_share * gap * gap;
  into.mean = std::min(std::max(mean / scale, into.min), into.max);
  into.std = std::min(std::sqrt(variance) / scale, into.absmax());
}

}  // namespace

double Stats::absmax() const noexcept { return std::max(std::abs(min), std::abs(max)); }

double Stats::rms() const noexcept { return std::min(root_of_squares(*this, 1), absmax()); }

double Stats::l2() const noexcept {
  const std::uint64_t finite = finite_count(*this);
  return finite == 0 ? 0 : root_of_squares(*this, static_cast<double>(finite));
}

void Stats::merge(const Stats& other) noexcept {
  if (finite_count(*this) == 0) {
    min = other.min;
    max = other.max;
    mean = other.mean;
    std = other.std;
  } else if (finite_count(other) != 0) {
    merge_moments(*this, other);
  }
  count += other.count;
  nan += other.nan;
  posinf += other.posinf;
  neginf += other.neginf;
  zero += other.zero;
}

Stats compute_stats(const TensorView& tensor) noexcept {
  Stats stats;
  if (tensor.element_count() == 0 || element_size(tensor.dtype) == 0) return stats;
  const detail::DefaultFloatMode mode;
  const detail::Elements elements = detail::Elements::in_any_order(tensor);
  // Part by part, so that the digits are those that `reduce` gives.
  const detail::Partition parts(elements.count);
  for (std::size_t part = 0; part < parts.count(); ++part) {
    Stats of_part;
    bool expect_non_finite = false;
    detail::ValueBlocks blocks(elements, parts.begin(part), parts.begin(part + 1));
    for (auto block = blocks.next(); block.count != 0; block = blocks.next()) {
      of_part.merge(detail::repeated(block_stats(block, expect_non_finite), elements.repeats));
    }
    stats.merge(of_part);
  }
  return stats;
}

}  // namespace tensortap
