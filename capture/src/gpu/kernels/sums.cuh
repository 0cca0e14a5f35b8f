#pragma once

#include "arguments.h"

// The arithmetic of Sums, in double precision.
namespace tensortap::detail::gpu {

TENSORTAP_DEVICE Sums no_sums() {
  Sums sums{};
  sums.scale = 0x1p960;  // which falls to 1 at the first float32 that is not zero
  return sums;
}

TENSORTAP_DEVICE void lower_scale(Sums& sums, double scale) {
  const double ratio = scale / sums.scale;
  double factor = 1;
  for (double& power : sums.powers) power *= factor *= ratio;
  sums.magnitudes *= ratio;
  sums.scale = scale;
}

TENSORTAP_DEVICE double least_above_zero(double one, double other) {
  return one == 0 || (other != 0 && other < one) ? other : one;
}

/// Returns whether `value` is finite.
TENSORTAP_DEVICE bool add_value(Sums& sums, double value) {
  const double magnitude = fabs(value);
  if (!(magnitude <= 0x1.fffffffffffffp1023)) {
    sums.posinf += value > 0 ? 1 : 0;
    sums.neginf += value < 0 ? 1 : 0;
    sums.nan += value > 0 || value < 0 ? 0 : 1;
    return false;
  }
  if (sums.finite++ == 0) sums.origin = sums.min = sums.max = value;
  sums.zero += value == 0 ? 1 : 0;
  sums.min = value < sums.min ? value : sums.min;
  sums.max = value > sums.max ? value : sums.max;
  while (magnitude * sums.scale > 0x1p160) lower_scale(sums, sums.scale * 0x1p-320);
  const double offset = (value * sums.scale) - (sums.origin * sums.scale);
  const double square = offset * offset;
  sums.powers[0] += offset;
  sums.powers[1] += square;
  sums.powers[2] += square * offset;
  sums.powers[3] += square * square;
  sums.magnitudes += magnitude * sums.scale;
  sums.least = least_above_zero(sums.least, magnitude);
  return true;
}

TENSORTAP_DEVICE void merge(Sums& into, Sums other) {
  into.nan += other.nan;
  into.posinf += other.posinf;
  into.neginf += other.neginf;
  into.zero += other.zero;
  into.hash += other.hash;
  if (other.finite == 0) return;
  if (into.finite == 0) {
    into.origin = into.min = into.max = other.origin;
    into.scale = other.scale;
  }
  if (other.scale < into.scale) lower_scale(into, other.scale);
  if (into.scale < other.scale) lower_scale(other, into.scale);
  // The binomial theorem moves the other's powers to this origin.
  const double gap = (other.origin * into.scale) - (into.origin * into.scale);
  const double shift = static_cast<double>(other.finite) * gap;
  const double* sums = other.powers;
  into.powers[0] += sums[0] + shift;
  into.powers[1] += sums[1] + gap * (2 * sums[0] + shift);
  into.powers[2] += sums[2] + gap * (3 * sums[1] + gap * (3 * sums[0] + shift));
  into.powers[3] +=
      sums[3] + gap * (4 * sums[2] + gap * (6 * sums[1] + gap * (4 * sums[0] + shift)));
  into.magnitudes += other.magnitudes;
  into.least = least_above_zero(into.least, other.least);
  into.min = other.min < into.min ? other.min : into.min;
  into.max = other.max > into.max ? other.max : into.max;
  into.finite += other.finite;
}

TENSORTAP_DEVICE Sums fresh_sums(const Sums& stored) {
  Sums sums{};
  sums.finite = load_fresh(&stored.finite);
  sums.nan = load_fresh(&stored.nan);
  sums.posinf = load_fresh(&stored.posinf);
  sums.neginf = load_fresh(&stored.neginf);
  sums.zero = load_fresh(&stored.zero);
  sums.hash = load_fresh(&stored.hash);
  sums.min = load_fresh(&stored.min);
  sums.max = load_fresh(&stored.max);
  sums.origin = load_fresh(&stored.origin);
  sums.scale = load_fresh(&stored.scale);
  for (U32 i = 0; i < 4; ++i) sums.powers[i] = load_fresh(&stored.powers[i]);
  sums.magnitudes = load_fresh(&stored.magnitudes);
  sums.least = load_fresh(&stored.least);
  return sums;
}

}  // namespace tensortap::detail::gpu
