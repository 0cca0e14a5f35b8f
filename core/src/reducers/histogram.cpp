#include "tensortap/histogram.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "tensortap/error.h"

namespace tensortap {

double Histogram::quantile(double q) const {
  if (std::isnan(q) || q < 0 || q > 1) {
    throw BadValueError(
        fmt::format("a quantile must be from 0 to 1, not {}. The median is 0.5.", q));
  }
  double total = 0;
  for (const std::uint64_t count : counts) total += static_cast<double>(count);
  const double rank = q * total;
  double below = 0;
  for (std::size_t bin = 0; bin < counts.size() && bin + 1 < edges.size(); ++bin) {
    const auto count = static_cast<double>(counts[bin]);
    if (count > 0 && rank <= below + count) {
      if (edges[bin] == 0) return 0;  // zero's own bin
      return std::lerp(edges[bin], edges[bin + 1], std::min((rank - below) / count, 1.0));
    }
    below += count;
  }
  return std::numeric_limits<double>::quiet_NaN();
}

}  // namespace tensortap
