#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "tensortap/rundir/trigger_file.h"

namespace tensortap::writer {

/// Why a window is kept, which decides what must make room for what.
enum class Claim : std::uint8_t {
  stop,     ///< the job was stopped from outside, as by a preemption, or nobody knows how it ended
  warning,  ///< an alert that may yet come to nothing
  request,  ///< the user asked
  failure,  ///< a value that is not finite, an exception or a fault of the process
};

/// For any source but `alert`, whose claim follows from its type.
Claim claim_of(const Trigger& trigger);

/// What begins the note of a failure that is kept although window.max_kept is full.
inline constexpr std::string_view beyond_limit_note = "it is kept beyond window.max_kept";

/// The windows of the rank's earlier attempts. What only a stop keeps is spare: it counts against
/// no trigger, and goes when its room is needed.
class EarlierWindows {
 public:
  EarlierWindows() = default;
  explicit EarlierWindows(const std::filesystem::path& attempt);

  /// Of what is not spare.
  [[nodiscard]] std::uint64_t claimed_bytes() const noexcept;
  [[nodiscard]] bool has_spare() const noexcept;

  /// Discards spare windows, oldest first, until all that is left fits in `room`. The `latest` of
  /// them stay in any case.
  void discard_spare(std::uint64_t room, std::size_t latest);
  /// Discards the failures that were kept beyond the limit, to make way for another.
  void discard_beyond_limit();

 private:
  struct Window {
    std::filesystem::path folder;
    std::uint64_t claimed_bytes = 0;
    std::uint64_t spare_bytes = 0;
    bool beyond_limit = false;
  };

  static Window measure(const std::filesystem::path& folder);
  static void discard(Window& window, bool beyond_limit_too);

  std::vector<Window> windows_;  // oldest first
};

}  // namespace tensortap::writer
