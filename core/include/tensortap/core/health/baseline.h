#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace tensortap::detail {

/// A curve's recent level, trend and spread, by exponential smoothing. No single value pulls on
/// them harder than three spreads, so a spike does not hide the next.
class Baseline {
 public:
  static constexpr std::uint32_t values_to_learn = 10;

  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] bool is_learnt() const noexcept { return count_ >= values_to_learn; }
  [[nodiscard]] double level() const noexcept { return level_; }
  /// Where the next value is due. A curve that has been falling may well stop.
  [[nodiscard]] double expected() const noexcept { return level_ + std::max(trend_, 0.0); }
  /// Like a standard deviation of the values around the trend, and at least `least`.
  [[nodiscard]] double spread(double least) const noexcept { return std::max(spread_, least); }

  /// How many spreads `value` lies above or below the trend. It errs towards 0 while few values
  /// are known.
  [[nodiscard]] double deviations(double value, double least_spread) const noexcept {
    const double below = std::min(value - (level_ + std::min(trend_, 0.0)), 0.0);
    const double doubt = 1 + (static_cast<double>(values_to_learn) / std::max(count_, 1U));
    return (value > expected() ? value - expected() : below) / (spread(least_spread) * doubt);
  }

  void learn(double value, double least_spread) noexcept {
    if (count_ < UINT32_MAX) ++count_;
    if (count_ == 1) {
      level_ = value;
      return;
    }
    const double reach = count_ > values_to_learn ? 3 * spread(least_spread) : INFINITY;
    const double error = value - (level_ + trend_);
    const double pull = std::clamp(error, -reach, reach);
    level_ += trend_ + (std::max(1.0 / count_, 0.12) * pull);
    trend_ = (0.95 * trend_) + (0.007 * pull);
    // Lagging behind a loss that falls steeply is no noise. Of normal noise, this size is on
    // average 0.7 of the deviation.
    const double change = std::abs(error - std::exchange(last_error_, error));
    const double size = std::min(error < 0 ? std::min(-error, change) : error, reach);
    spread_ += std::max(2.0 / count_, 0.02) * ((size / 0.7) - spread_);
  }

  /// For a curve that has moved for good.
  void move_to(double level) noexcept {
    level_ = level;
    trend_ = 0;
  }

 private:
  double level_ = 0;
  double trend_ = 0;
  double spread_ = 0;
  double last_error_ = 0;
  std::uint32_t count_ = 0;
};

}  // namespace tensortap::detail
