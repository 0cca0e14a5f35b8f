#pragma once

#include <chrono>
#include <cstdint>

namespace tensortap::detail {

using Clock = std::chrono::steady_clock;

inline std::int64_t now_ns_since_epoch() noexcept {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(now).count();
}

}  // namespace tensortap::detail
