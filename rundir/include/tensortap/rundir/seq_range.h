#pragma once

#include <cstdint>
#include <limits>

namespace tensortap::detail {

/// An attempt's records from `first` to `last` in execution order, inclusive.
struct SeqRange {
  static constexpr std::uint64_t endless = std::numeric_limits<std::uint64_t>::max();

  std::uint64_t first = 0;
  std::uint64_t last = endless;

  [[nodiscard]] constexpr bool meets(SeqRange other) const noexcept {
    return first <= other.last && other.first <= last;
  }
};

}  // namespace tensortap::detail
