#include "tensortap/core/health/spike_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tensortap/core/tensor_role.h"

namespace tensortap::detail {
namespace {

/// docs/internals/findings.md gives these numbers too. benchmarks/findings measures them.
struct SpikeLimits {
  // An outlier needs all three.
  double deviations;
  double over_expected;
  double over_peak;

  double hint_deviations;
  double hint_over_expected;

  double growth;
  /// Tensors that start near zero grow like a power of the step while the rate warms up.
  double healthy_power;
  std::uint32_t unsettled_steps;
};
constexpr double no_hint = 1e300;
constexpr std::array<SpikeLimits, 5> spike_limits{{
    {6, 1.25, 1, 4, 1.25, 1.3, 0, 20},    // training_loss
    {6, 1.25, 1, 4, 1.25, 3, 3, 20},      // other_loss
    {10, 5, 2.5, no_hint, 1, 10, 3, 20},  // tensor
    {20, 2, 1.5, no_hint, 1, 10, 3, 20},  // parameter
    {10, 8, 3, 8, 2.5, 30, 3, 100},       // gradient
}};

constexpr double least_log_spread = 0.01;
constexpr double peak_decay = 0.005;
constexpr double peak_rise = 0.4;  // slower than a divergence
constexpr double excess_kept = 0.997;
constexpr double healthy_drift = 0.0002;
constexpr int steps_to_move = 10;
/// So that a name which is always logged under one step is learnt too.
constexpr int most_calls_in_step = 64;

const SpikeLimits& limits_of(CurveType type) noexcept {
  return spike_limits[static_cast<std::size_t>(type)];
}

}  // namespace

std::optional<CurveType> curve_type_of(std::string_view name, std::string_view mode,
                                       std::span<const std::int64_t> shape, bool reduced) noexcept {
  if (is_loss(name, shape)) {
    return is_training_loss(name, mode) ? CurveType::training_loss : CurveType::other_loss;
  }
  const Family family = role_of(name).family;
  if (is_gradient(family)) return CurveType::gradient;
  if (family == Family::param) return CurveType::parameter;
  // An optimizer's state and updates only echo the gradients and the learning rate.
  const bool means_size =
      is_forward(family) || family == Family::buffer || (family == Family::other && reduced);
  return means_size ? std::optional(CurveType::tensor) : std::nullopt;
}

std::string Spike::describe(std::string_view measure) const {
  if (cause == Cause::growth) {
    return fmt::format("has grown to {}{:.3g}, from {:.3g} at step {}", measure, value, usual,
                       since_step);
  }
  if (cause == Cause::factor && usual > 0) {
    return fmt::format("jumped to {}{:.3g}, {:.3g} times its recent peak", measure, value,
                       value / usual);
  }
  return fmt::format("jumped to {}{:.3g} from about {:.3g}, {:.0f} times its usual spread", measure,
                     value, usual, deviations);
}

double SpikeWatch::scaled(double value) const noexcept {
  return signed_unit_ > 0 ? std::asinh(value / signed_unit_) : std::log(value);
}

double SpikeWatch::unscaled(double height) const noexcept {
  return signed_unit_ > 0 ? std::sinh(height) * signed_unit_ : std::exp(height);
}

std::optional<Spike> SpikeWatch::see(std::int64_t step, double value,
                                     double spike_factor) noexcept {
  if (value == 0) return std::nullopt;  // what starts at zero has no history until it moves
  if (value < 0 && signed_unit_ == 0) {
    const double unit = std::max(-value, baseline_.count() > 0 ? std::exp(peak_) : 0);
    *this = SpikeWatch(type_);
    signed_unit_ = unit;
  }
  if (calls_ > 0 && (step != step_ || calls_ == most_calls_in_step)) learn_step(step);
  const double height = scaled(value);
  if (!std::isfinite(height)) return std::nullopt;
  top_ = calls_++ == 0 ? height : std::max(top_, height);
  step_ = step;
  std::optional<Spike> spike = baseline_.is_learnt() ? judge(height, spike_factor) : std::nullopt;
  if (spike) spike->value = value;
  return spike;
}

std::optional<Spike> SpikeWatch::judge(double height, double spike_factor) noexcept {
  using enum Spike::Cause;
  const SpikeLimits& limits = limits_of(type_);
  const double expected = baseline_.expected();
  const double rise = height - expected;
  const double deviations = baseline_.deviations(height, least_log_spread);
  const auto spike = [&](Spike::Cause cause, double usual) {
    return Spike{.cause = cause, .usual = unscaled(usual), .deviations = deviations};
  };

  // A new model's gradients sink and return by factors of ten, which their spread shows.
  const bool unsettled = type_ == CurveType::gradient && baseline_.count() < limits.unsettled_steps;
  const bool swinging = unsettled && deviations < 1.5 * limits.deviations;
  // A loss has often fallen far below its peak.
  const double peak = is_loss() ? std::min(peak_, expected + excess_) : peak_;
  if (height - peak >= std::log(spike_factor * (swinging ? 3 : 1)) - 1e-12) {
    jumped_ = factor;
    return spike(factor, peak);
  }
  const bool unheard_of = rise > 1.25 * excess_ && height - peak > std::log(limits.over_peak);
  if (unheard_of && !unsettled && deviations > limits.deviations &&
      rise > std::log(limits.over_expected)) {
    jumped_ = jumped_.value_or(outlier);
    return spike(outlier, expected);
  }
  const double grown = std::min(height, baseline_.level()) - low_;
  // A steep rise widens the spread, and must not excuse itself by that.
  const double spread = std::min(baseline_.spread(least_log_spread), 1.5 * low_spread_);
  const double allowed = std::log(limits.growth) + (2.5 * spread);
  // Each time it takes twice as much, so a curve that wanders cannot flood.
  if (baseline_.count() > limits.unsettled_steps && grown > std::ldexp(allowed, growths_)) {
    Spike growing = spike(growth, low_level_);
    growing.since_step = low_step_;
    ++growths_;
    return growing;
  }
  if (rise > excess_ && deviations > limits.hint_deviations &&
      rise > std::log(limits.hint_over_expected)) {
    return spike(hint, expected);
  }
  return std::nullopt;
}

void SpikeWatch::learn_step(std::int64_t next_step) noexcept {
  const SpikeLimits& limits = limits_of(type_);
  const bool learnt = baseline_.is_learnt();
  const double rise = top_ - baseline_.expected();
  const bool astray = learnt && std::abs(baseline_.deviations(top_, least_log_spread)) > 3;

  // Only jumps that come often become normal, and never those by the factor.
  if (baseline_.count() > 0) {
    excess_ = std::max(excess_ * excess_kept, jumped_ ? (excess_ + rise) / 2 : rise);
  }
  if (!learnt) {
    peak_ = baseline_.count() == 0 ? top_ : std::max(top_, peak_);
  } else if (jumped_ != Spike::Cause::factor) {
    peak_ = std::clamp(top_, peak_ - peak_decay, peak_ + peak_rise);
  }
  baseline_.learn(top_, least_log_spread);

  steps_astray_ = astray || jumped_ ? steps_astray_ + 1 : 0;
  const bool moved = steps_astray_ == steps_to_move;
  if (moved) {
    steps_astray_ = 0;
    baseline_.move_to(top_);
    peak_ = std::max(peak_, top_);
    excess_ = std::min(excess_, 3 * baseline_.spread(least_log_spread));
  }

  const double stride = std::abs(static_cast<double>(next_step) - static_cast<double>(step_));
  const double age = std::max(static_cast<double>(step_) / std::max(stride, 1.0),
                              static_cast<double>(baseline_.count()));
  low_ += (limits.healthy_power / age) + healthy_drift;
  const bool reported = moved && jumped_;
  if (reported || baseline_.count() <= limits.unsettled_steps || baseline_.level() <= low_) {
    low_ = low_level_ = baseline_.level();
    low_spread_ = baseline_.spread(least_log_spread);
    low_step_ = step_;
  }
  calls_ = 0;
  jumped_.reset();
}

}  // namespace tensortap::detail
