#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace tensortap::writer {

/// How many steps apart, whichever is first.
constexpr std::uint64_t distance(std::int64_t a, std::int64_t b) noexcept {
  return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
}

/// When one name has had one trouble.
class Episodes {
 public:
  /// For a record without the trouble.
  void note_absence() noexcept { ongoing_ = false; }

  /// For a record with it. False if it goes on, or returns too soon. With `wary`, the pause that
  /// it takes doubles each time, so that one name cannot flood.
  bool is_new_at(std::int64_t step, bool wary) noexcept {
    const std::uint64_t pause = distance(step, std::exchange(last_step_, step));
    const bool too_soon =
        count_ > 0 && pause < (wary ? first_pause << (count_ - 1U) : first_pause / 2);
    if (std::exchange(ongoing_, true) || too_soon) return false;
    if (count_ < 40) ++count_;
    return true;
  }

 private:
  static constexpr std::uint64_t first_pause = 20;

  std::int64_t last_step_ = 0;
  std::uint8_t count_ = 0;
  bool ongoing_ = false;
};

}  // namespace tensortap::writer
