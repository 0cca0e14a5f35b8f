#include "analysis/spike/departure.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

namespace tensortap::detail {
namespace {

constexpr std::size_t line_points = 50;
constexpr std::size_t fewest_points_for_old = 25;
constexpr std::size_t longest_sudden = 12;
constexpr double least_scatter = 0.01;

double median_height(std::vector<double> heights) {
  const auto middle = heights.begin() + static_cast<std::ptrdiff_t>(heights.size() / 2);
  std::ranges::nth_element(heights, middle);
  return *middle;
}

/// With brief spikes taken out, so that an earlier one does not pass for the usual scatter.
std::vector<double> without_spikes(std::span<const double> heights) {
  std::vector<double> strides;
  for (std::size_t i = 1; i < heights.size(); ++i)
    strides.push_back(std::abs(heights[i] - heights[i - 1]));
  const double reach = 5 * std::max(median_height(std::move(strides)), least_scatter);
  std::vector<double> calm(heights.begin(), heights.end());
  for (std::size_t i = 0; i < heights.size(); ++i) {
    const auto near = heights.subspan(std::clamp<std::size_t>(i, 2, heights.size() - 3) - 2, 5);
    const double usual = median_height({near.begin(), near.end()});
    if (std::abs(heights[i] - usual) > reach) calm[i] = usual;
  }
  return calm;
}

/// Least squares through the `most` points before `end`.
class TrendLine {
 public:
  TrendLine(std::span<const double> heights, std::size_t end, std::size_t most = line_points) {
    const std::size_t first = end - std::min(end, most);
    const auto points = heights.subspan(first, end - first);
    count_ = static_cast<double>(points.size());
    middle_ = static_cast<double>(first) + ((count_ - 1) / 2);
    squares_ = count_ * ((count_ * count_) - 1) / 12;
    mean_ = std::accumulate(points.begin(), points.end(), 0.0) / count_;
    double variation = 0;
    for (std::size_t i = first; i < end; ++i) {
      slope_ += (static_cast<double>(i) - middle_) * (heights[i] - mean_) / squares_;
      variation += (heights[i] - mean_) * (heights[i] - mean_);
    }
    const double unexplained = std::max(variation - (slope_ * slope_ * squares_), 0.0);
    scatter_ = std::max(std::sqrt(unexplained / (count_ - 2)) * (1 + (4 / count_)), least_scatter);
  }

  [[nodiscard]] double at(double index) const { return mean_ + (slope_ * (index - middle_)); }
  [[nodiscard]] double scatter() const { return scatter_; }
  /// Of a new point, which grows with the distance.
  [[nodiscard]] double uncertainty(double index) const {
    return scatter_ * std::sqrt(1 + (1 / count_) + (std::pow(index - middle_, 2) / squares_));
  }

 private:
  double count_ = 0;
  double middle_ = 0;
  double squares_ = 0;
  double mean_ = 0;
  double slope_ = 0;
  double scatter_ = 0;
};

struct Candidate {
  std::size_t start = 0;
  std::size_t end = 0;  ///< the point that shows it
  double deviations = 0;
  double rise = 0;     ///< up or down
  bool jumps = false;  ///< at its start
};

class DepartureSearch {
 public:
  DepartureSearch(std::span<const double> heights, std::span<const double> healthy,
                  const Sensitivity& sensitivity)
      : heights_(heights),
        healthy_(healthy),
        calm_(without_spikes(heights)),
        sensitivity_(sensitivity) {}

  [[nodiscard]] std::span<const double> calm() const noexcept { return calm_; }

  /// Among the first `count` points. A jump goes before a slow rise, which may only be leaning on
  /// it.
  [[nodiscard]] std::optional<Candidate> clearest(std::size_t count) const {
    std::optional<Candidate> best;
    for (std::size_t start = count - 1; start + 1 >= fewest_points_to_depart; --start) {
      if (count - start > longest_sudden && start < fewest_points_for_old) break;
      const std::optional<Candidate> own = from(start, count);
      if (own && (!best || std::pair(own->jumps, std::abs(own->deviations)) >
                               std::pair(best->jumps, std::abs(best->deviations)))) {
        best = own;
      }
    }
    return best;
  }

 private:
  [[nodiscard]] std::optional<Candidate> from(std::size_t start, std::size_t count) const {
    const TrendLine line(calm_, start);
    const auto off_line = [&](std::size_t i) {
      return heights_[i] - line.at(static_cast<double>(i));
    };
    // A recent one shows at its furthest point, and an older one in the median of the latest.
    const bool recent = count - start <= longest_sudden;
    std::vector<std::size_t> latest(std::min(latest_points, count - start));
    std::iota(latest.begin(), latest.end(), count - latest.size());
    std::ranges::sort(latest, {}, [&](std::size_t i) { return std::abs(off_line(i)); });
    const std::size_t end = recent ? latest.back() : latest[1];

    const double sign = off_line(end) > 0 ? 1 : -1;
    const auto deviations = [&](std::size_t i) {
      return sign * off_line(i) / line.uncertainty(static_cast<double>(i));
    };
    if (deviations(end) <= sensitivity_.deviations || (sign < 0 && !sensitivity_.falls_count))
      return std::nullopt;
    const double first_rise = sign * off_line(start);
    const double stride = sign * (heights_[start] - heights_[start - 1]);
    const double stride_before = std::max(sign * (calm_[start - 1] - calm_[start - 4]) / 3, 0.0);
    const double least_jump = recent ? sensitivity_.sudden_rise : sensitivity_.slow_rise;
    // An old blip that passed is not where anything began.
    const auto has_stayed = [&](std::size_t i) { return sign * off_line(i) > first_rise / 2; };
    const bool jumps =
        first_rise > least_jump && deviations(start) > sensitivity_.deviations &&
        stride - stride_before > first_rise / 2 &&
        (recent || std::ranges::all_of(std::views::iota(start, start + latest_points), has_stayed));
    // A curve that only stops rising or falling is off its line, but has gone nowhere.
    const double rise = std::min(sign * off_line(end),
                                 sign * (heights_[end] - line.at(static_cast<double>(start))));
    if (rise <= (jumps ? least_jump : sensitivity_.slow_rise + healthy_[end] - healthy_[start - 1]))
      return std::nullopt;
    return Candidate{start, end, sign * deviations(jumps ? start : end), jumps ? first_rise : rise,
                     jumps};
  }

  std::span<const double> heights_;
  std::span<const double> healthy_;
  std::vector<double> calm_;
  Sensitivity sensitivity_;
};

/// The first point after the corner of the bent line that fits a slow departure best.
std::size_t corner_of(std::span<const double> calm, const Candidate& slow) {
  const std::size_t first = slow.start - std::min(slow.start, line_points);
  const auto points = calm.subspan(first, slow.end + 1 - first);
  const TrendLine straight(points, points.size(), points.size());
  std::pair<double, std::size_t> best{0, slow.start};
  std::vector<double> bend(points.size());
  for (std::size_t corner = fewest_points_to_depart - 2; corner + 1 < points.size(); ++corner) {
    for (std::size_t i = 0; i < bend.size(); ++i)
      bend[i] = static_cast<double>(i - std::min(i, corner));
    // What the bend explains of what a straight line leaves.
    const TrendLine straight_bend(bend, bend.size(), bend.size());
    double shared = 0;
    double own = 0;
    for (std::size_t i = 0; i < bend.size(); ++i) {
      const double part = bend[i] - straight_bend.at(static_cast<double>(i));
      shared += part * (points[i] - straight.at(static_cast<double>(i)));
      own += part * part;
    }
    best = std::max(best,
                    {shared / std::sqrt(own) * (slow.deviations > 0 ? 1 : -1), first + corner + 1});
  }
  return best.second;
}

Departure describe_departure(std::span<const double> heights, std::span<const double> calm,
                             const Candidate& best) {
  const std::size_t began = best.jumps ? best.start : corner_of(calm, best);
  const TrendLine line(calm, began);
  Departure found{.began = began,
                  .furthest = began,
                  .usual = line.at(static_cast<double>(began)),
                  .deviations = best.deviations};
  const auto excess = [&](std::size_t i) {
    return (best.deviations > 0 ? 1 : -1) * (heights[i] - found.usual);
  };
  const std::size_t last = heights.size() - 1;
  for (std::size_t i = began; i <= last; ++i) {
    if (excess(i) > excess(found.furthest)) found.furthest = i;
  }
  const auto mean_excess = [&](std::size_t i) {
    return (excess(i - 1) + excess(i) + excess(i + 1)) / 3;
  };
  found.gradual = last - began > 4 && excess(began) < 0.4 * mean_excess(last - 1) &&
                  mean_excess((began + last) / 2) < 0.9 * mean_excess(last - 1);
  found.lasting = excess(last) > 3 * line.scatter();
  return found;
}

}  // namespace

std::optional<Departure> find_departure(std::span<const double> heights,
                                        std::span<const double> healthy,
                                        const Sensitivity& sensitivity) {
  if (heights.size() < fewest_points_to_depart) return std::nullopt;
  const DepartureSearch search(heights, healthy, sensitivity);
  std::optional<Candidate> best = search.clearest(heights.size());
  if (!best) return std::nullopt;
  // A jump may be only the latest part of a departure that was under way.
  while (best->jumps) {
    const std::optional<Candidate> earlier = search.clearest(best->start);
    if (!earlier || earlier->deviations * best->deviations < 0 || earlier->rise < best->rise / 5)
      break;
    const std::size_t last = best->start - 1;
    const double lately =
        std::abs(search.calm()[last] - search.calm()[(earlier->start + last) / 2]);
    if (earlier->jumps ? earlier->end != last : lately < earlier->rise / 4) break;
    best = earlier;
  }
  return describe_departure(heights, search.calm(), *best);
}

}  // namespace tensortap::detail
