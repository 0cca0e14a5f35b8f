#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "tensortap/core/payload.h"

namespace tensortap::detail {

/// Says what a disk that runs low still takes, without asking the file system at every record.
/// Whole tensors stop at store.min_free. What reducers make of them stops at half of that, or at
/// 1 GiB if that is less. Numbers never stop.
class FreeSpace {
 public:
  FreeSpace(std::filesystem::path folder, std::optional<std::uint64_t> min_free);

  /// False if the series may not have `bytes` more.
  bool take(Series series, std::uint64_t bytes);
  /// Others fill the disk too, so a measurement lasts only a moment.
  void forget_if_old();

  /// Empty unless something has been refused since there last was room.
  [[nodiscard]] const std::string& warning() const noexcept { return warning_; }

 private:
  void measure();

  std::filesystem::path folder_;
  std::optional<std::uint64_t> min_free_;
  std::uint64_t keep_ = 0;
  std::uint64_t free_ = 0;
  std::uint64_t until_next_look_ = 0;         // in bytes
  std::array<bool, series_count> stopped_{};  // until the next look, so that it does not flicker
  std::chrono::steady_clock::time_point measured_;
  std::string warning_;
};

}  // namespace tensortap::detail
