#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "json.h"
#include "tensortap/reader.h"

namespace tensortap::cli {

/// A run's alerts, as `status` shows them.
class AlertReport {
 public:
  /// Says so if they are damaged, since the rest of the status is still worth showing.
  explicit AlertReport(const Reader& reader);

  /// An attempt that has been resumed is history, and its alerts are no finding.
  [[nodiscard]] bool is_finding() const noexcept { return finding_; }
  [[nodiscard]] Json json() const;
  void print(std::string_view run) const;

 private:
  std::optional<std::vector<Alert>> alerts_;
  bool finding_ = false;
};

}  // namespace tensortap::cli
