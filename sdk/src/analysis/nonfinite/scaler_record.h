#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tensortap/sdk/scan.h"

namespace tensortap::detail {

/// The updates that a GradScaler skipped in one attempt.
class ScalerRecord {
 public:
  /// Skips in a row, with the steps that accumulated gradients for the first.
  struct Streak {
    std::optional<std::int64_t> after;  ///< the last update that was made
    std::int64_t first = 0;
    std::int64_t last = 0;
    std::uint64_t skips = 0;
    bool hopeless = false;  ///< it went on at a scale of 1 or less
  };

  /// Takes `scaler/*` in the order of logging.
  void hear(const ScannedRecord& record);

  [[nodiscard]] bool exists() const noexcept { return last_verdict_.has_value(); }
  [[nodiscard]] const std::vector<Streak>& streaks() const noexcept { return streaks_; }
  /// Whether a non-finite gradient at `step` is the scaler's routine, or may still turn out so.
  [[nodiscard]] bool excuses(std::int64_t step) const;

 private:
  std::optional<double> scale_;
  std::optional<std::int64_t> last_verdict_;
  bool skipping_ = false;
  std::vector<Streak> streaks_;
};

}  // namespace tensortap::detail
