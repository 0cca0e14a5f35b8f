#pragma once

#include <cstdint>
#include <string>

namespace tensortap {

/// Something wrong that the writer saw in a rank's statistics or logged numbers. It describes the
/// first record that showed it, and stands for the other names that followed within a few steps.
struct Alert {
  /// `nonfinite`, `spike`, `exploding_gradient`, `vanishing_gradient`, `dead_units` or
  /// `near_limit`. Later releases may add to these.
  std::string type;
  std::string name;
  std::string mode;
  std::int64_t step = 0;
  std::uint32_t call = 0;
  int rank = 0;
  int attempt = 0;
  std::int64_t ns_since_epoch = 0;
  std::string message;  ///< for people; it begins with the name

  // These two grow while the trouble spreads.
  std::uint64_t names = 1;     ///< how many names it stands for, its own included
  std::int64_t last_step = 0;  ///< where the last of them joined
};

}  // namespace tensortap
