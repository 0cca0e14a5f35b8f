#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace tensortap::detail {

/// Keeps store.min_free, without asking the file system at every record.
class FreeSpace {
 public:
  FreeSpace(std::filesystem::path folder, std::optional<std::uint64_t> min_free);

  /// Throws Error if writing `bytes` more would leave too little.
  void take(std::uint64_t bytes) {
    if (bytes > allowance_) measure(bytes);
    allowance_ -= bytes;
  }
  /// Others fill the disk too, so a measurement lasts only a moment.
  void forget_if_old();

 private:
  void measure(std::uint64_t bytes);

  std::filesystem::path folder_;
  std::optional<std::uint64_t> min_free_;
  std::uint64_t allowance_ = 0;
  std::chrono::steady_clock::time_point measured_;
};

}  // namespace tensortap::detail
