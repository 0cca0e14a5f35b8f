#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "tensortap/alert.h"

// An attempt's alerts.json. The writer replaces it whole, and never removes or reorders an alert.
namespace tensortap::detail {

struct AlertFile {
  std::vector<Alert> alerts;  ///< `rank` and `attempt` are not kept
  /// The records before this ring position are accounted for.
  std::uint64_t position = 0;
};

/// Empty if the file is missing or damaged.
AlertFile read_alert_file(const std::filesystem::path& attempt);
void write_alert_file(const std::filesystem::path& attempt, const AlertFile& file);

}  // namespace tensortap::detail
