#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "analysis/diff/compare.h"

namespace tensortap::detail {

struct ComparedPair {
  const StepTensor* a = nullptr;
  const StepTensor* b = nullptr;
  PairError error;
};

/// Follows the error through one rank's steps, to the first place where it grows by more than
/// rounding explains. docs/internals/findings.md gives its rules.
class SuspectSearch {
 public:
  struct Found {
    const ComparedPair* pair = nullptr;
    std::string message;
  };

  explicit SuspectSearch(const DiffOptions& options);

  /// Takes the steps in their order, each in the order of execution.
  std::optional<Found> look(std::span<const ComparedPair> step);

 private:
  double least_allowance_;
  double worst_so_far_ = 0;  ///< in earlier steps
  std::optional<std::int64_t> last_step_;
  std::map<std::string_view, double> gradient_errors_;  ///< the worst, by parameter
};

}  // namespace tensortap::detail
