#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "tensortap/alert.h"

namespace tensortap {

/// A run's alerts so far and those to come, from `Reader::follow_alerts`. One thread at a time.
class AlertFollower {
 public:
  AlertFollower(AlertFollower&&) noexcept;
  AlertFollower& operator=(AlertFollower&&) noexcept;
  ~AlertFollower();

  /// Waits for the next alert. Gives nothing once the run has ended and all were given, or after
  /// `timeout` without one.
  std::optional<Alert> next(std::optional<std::chrono::nanoseconds> timeout = std::nullopt);

  /// Tells the run's end from a timeout.
  [[nodiscard]] bool ended() const noexcept;

 private:
  friend class Reader;
  struct State;
  explicit AlertFollower(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace tensortap
