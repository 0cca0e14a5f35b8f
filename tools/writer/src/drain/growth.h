#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>

#include "tensortap/core/clock.h"

namespace tensortap::writer {

/// How fast an attempt's files grow, after compaction and retention, over the last minutes.
class Growth {
 public:
  /// `size` is that of the files, and `room` what the disk has left for them.
  void add_sample(detail::Clock::time_point time, std::uint64_t size, std::uint64_t room);

  /// Nothing until two samples lie far enough apart.
  [[nodiscard]] std::optional<double> bytes_per_second() const;
  [[nodiscard]] std::optional<std::uint64_t> room() const;

  /// A sentence for the user if `ranks` like this one are on their way to fill the disk, or none.
  [[nodiscard]] std::string warning(int ranks) const;

 private:
  struct Sample {
    detail::Clock::time_point time;
    std::uint64_t size = 0;
  };

  std::deque<Sample> samples_;
  std::optional<Sample> first_;
  std::uint64_t room_ = 0;
};

/// What the files in `folder` take on the disk.
std::uint64_t size_on_disk(const std::filesystem::path& folder);

}  // namespace tensortap::writer
