#include "tensortap/histogram.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "tensortap/error.h"

namespace tensortap {
namespace {

struct FloatRange {
  double vanishing;  ///< half of the smallest value above zero
  double largest;
};

FloatRange unscaled_range(DType dtype) {
  switch (dtype) {
    case DType::float32:
      return {0x1p-150, 0x1.FFFFFEp127};
    case DType::bfloat16:
      return {0x1p-134, 0x1.FEp127};
    case DType::float16:
      return {0x1p-25, 65504};
    case DType::float8_e4m3fn:
      return {0x1p-10, 448};
    case DType::float8_e4m3fnuz:
      return {0x1p-11, 240};
    case DType::float8_e5m2:
      return {0x1p-17, 57344};
    case DType::float8_e5m2fnuz:
      return {0x1p-18, 57344};
    case DType::float4_e2m1fn_x2:
      return {0.25, 6};
    default:
      throw BadValueError(fmt::format(
          "dtype must be a signed floating-point type of at most 32 bits, such as float16, not {}.",
          to_string(dtype)));
  }
}

/// The values that `scale` takes to the ends of the type's range.
FloatRange float_range(DType dtype, double scale) {
  if (!std::isfinite(scale) || scale <= 0) {
    throw BadValueError(fmt::format("scale must be a finite number above 0, not {}.", scale));
  }
  const FloatRange range = unscaled_range(dtype);
  return {range.vanishing / scale, range.largest / scale};
}

struct Tally {
  double within = 0;  ///< finite values from -limit to limit, but for zeros
  double beyond = 0;
  double all = 0;
};

Tally tally_against(const Histogram& histogram, double limit) {
  Tally tally;
  tally.beyond = static_cast<double>(histogram.posinf + histogram.neginf);
  tally.all = tally.beyond + static_cast<double>(histogram.nan);
  for (std::size_t bin = 0; bin < histogram.counts.size() && bin + 1 < histogram.edges.size();
       ++bin) {
    const auto count = static_cast<double>(histogram.counts[bin]);
    const double low = histogram.edges[bin];
    const double high = histogram.edges[bin + 1];
    tally.all += count;
    if (count == 0 || low == 0) continue;  // zero's own bin
    const double inside =
        (std::clamp(high, -limit, limit) - std::clamp(low, -limit, limit)) / (high - low);
    tally.within += count * inside;
    tally.beyond += count * (1 - inside);
  }
  return tally;
}

}  // namespace

double Histogram::underflow(DType dtype, double scale) const {
  const Tally tally = tally_against(*this, float_range(dtype, scale).vanishing);
  return tally.within / tally.all;
}

double Histogram::overflow(DType dtype, double scale) const {
  const Tally tally = tally_against(*this, float_range(dtype, scale).largest);
  return tally.beyond / tally.all;
}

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
