#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace tensortap::detail {

/// How far a curve must stray. The two rises are in its own units.
struct Sensitivity {
  double deviations = 6;
  double sudden_rise = 0;  ///< in one point, among the last dozen
  double slow_rise = 0;    ///< of any other
  bool falls_count = true;
};

/// Where a curve left the line that it had been following.
struct Departure {
  std::size_t began = 0;
  std::size_t furthest = 0;
  double usual = 0;       ///< the line's height just before
  double deviations = 0;  ///< negative for a fall
  bool gradual = false;   ///< it began small, and is still growing
  bool lasting = false;   ///< it holds at the last point
};

inline constexpr std::size_t fewest_points_to_depart = 9;
inline constexpr std::size_t latest_points = 4;

/// The clearest departure that shows in the `latest_points` of `heights`. It tries each point as
/// the beginning, against a line through the fifty before it. A slow one counts only beyond the
/// rise of `healthy`, which is as long: the fastest that a sound curve bends away from a line.
std::optional<Departure> find_departure(std::span<const double> heights,
                                        std::span<const double> healthy,
                                        const Sensitivity& sensitivity);

}  // namespace tensortap::detail
