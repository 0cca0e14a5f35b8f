#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensortap/stats.h"

namespace tensortap::detail {

/// One statistic that users can ask for by name.
struct StatField {
  std::string_view name;
  double (*read)(const Stats&) noexcept;
};

/// count, nan, posinf, neginf, zero, min, max, absmax, mean, std, rms, l2.
std::span<const StatField> stat_fields() noexcept;

/// Throws BadValueError, which lists the statistics, for any other name.
const StatField& stat_field(std::string_view name);

/// The statistics of `count` zeros, to merge with a sparse tensor's values.
Stats stats_of_zeros(std::uint64_t count) noexcept;

/// The L2 norm over all values: NaN or infinite when `torch.norm` would be.
double norm_of(const Stats& stats) noexcept;

}  // namespace tensortap::detail
