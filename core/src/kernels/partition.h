#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/value_blocks.h"

namespace tensortap::detail {

/// Cuts a tensor's elements into parts that are reduced apart and merged in order. It knows nothing
/// of threads, so no result depends on how many there are.
class Partition {
 public:
  /// Enough work to be worth waking a thread for.
  static constexpr std::int64_t least_part = std::int64_t{1} << 15U;
  static constexpr std::int64_t most_parts = 64;

  /// Parts begin at multiples of `unit`, and have about `least` elements or more.
  explicit Partition(std::int64_t elements, std::int64_t unit = ValueBlock::max_floats,
                     std::int64_t least = least_part) noexcept
      : elements_(elements), size_(elements) {
    if (elements < 2 * least) return;
    const std::int64_t parts = std::min(elements / least, most_parts);
    size_ = (((elements - 1) / parts / unit) + 1) * unit;
    count_ = static_cast<std::size_t>((elements - 1) / size_) + 1;
  }

  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  /// The number of the first element of `part`, which may be `count()`.
  [[nodiscard]] std::int64_t begin(std::size_t part) const noexcept {
    return std::min(static_cast<std::int64_t>(part) * size_, elements_);
  }

 private:
  std::int64_t elements_;
  std::int64_t size_;
  std::size_t count_ = 1;
};

}  // namespace tensortap::detail
