#pragma once

#include <cstddef>
#include <cstdint>

#include "tensortap/error.h"
#include "tensortap/storage/segment_format.h"

// A bucket holds 2^shift steps and starts at a multiple of that, so it stays put as a run grows,
// and holds whole blocks of a segment's summary.
namespace tensortap::detail {

/// One less than the number of buckets that `steps` meet.
inline std::uint64_t bucket_span(StepRange steps, unsigned shift) {
  if (steps.empty()) return 0;
  return static_cast<std::uint64_t>(steps.last >> shift) -
         static_cast<std::uint64_t>(steps.first >> shift);
}

/// The lowest that puts `steps` in no more than `buckets`.
inline unsigned shift_for(StepRange steps, std::size_t buckets) {
  if (buckets < 2) throw BadValueError("there must be at least 2 buckets of steps.");
  unsigned shift = 0;
  while (bucket_span(steps, shift) >= buckets) ++shift;
  return shift;
}

inline StepRange whole_buckets(StepRange steps, unsigned shift) {
  if (steps.empty()) return steps;
  const auto rest = static_cast<std::int64_t>((std::uint64_t{1} << shift) - 1);
  return {steps.first & ~rest, steps.last | rest};
}

}  // namespace tensortap::detail
