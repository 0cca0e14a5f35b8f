#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "tensortap/stats.h"

namespace tensortap::detail {

/// Statistics that a device is still working out. Only the DeviceQueue reads or writes the fields.
struct LateStats {
  bool settled = false;
  std::optional<Stats> stats;  ///< none if the device failed
};
using Late = std::shared_ptr<LateStats>;

/// Merges the Summary rows of one tensor.
Stats stats_from_summaries(std::span<const std::byte> rows) noexcept;

}  // namespace tensortap::detail
