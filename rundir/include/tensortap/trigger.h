#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tensortap {

/// An event that asked the flight recorder to keep its window.
struct Trigger {
  std::string source;  ///< `alert`, `recorder`, `command`, `exception` or `crash`
  std::string reason;
  std::optional<std::int64_t> step;  ///< unset before the first step
  /// The lowest and the highest step that it keeps; unset if it keeps none. Both are final once the
  /// steps after it have been stored.
  std::optional<std::int64_t> first_step;
  std::optional<std::int64_t> last_step;
  std::string note;         ///< why it keeps nothing, or less than the whole window
  std::uint64_t count = 1;  ///< itself and the repeats that followed it
  std::int64_t ns_since_epoch = 0;
  int rank = 0;
  int attempt = 0;
};

}  // namespace tensortap
