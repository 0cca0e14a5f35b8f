#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tensortap/core/health/baseline.h"

namespace tensortap::detail {

/// How far a curve may stray before that means something.
enum class CurveType : std::uint8_t { training_loss, other_loss, tensor, parameter, gradient };

/// Nothing for a name whose size may do anything, such as a step's duration or an optimizer's
/// state.
std::optional<CurveType> curve_type_of(std::string_view name, std::string_view mode,
                                       std::span<const std::int64_t> shape, bool reduced) noexcept;

/// A value that is too large for its name's history.
struct Spike {
  enum class Cause : std::uint8_t {
    hint,     ///< too weak alone, but a loss and a gradient that agree are a spike
    outlier,  ///< far outside the name's spread
    factor,   ///< `alerts.spike_factor` times its recent peak
    growth,   ///< no jump, but it keeps rising
  };
  Cause cause = Cause::hint;
  double value = 0;
  double usual = 0;  ///< what was expected, the recent peak, or where the growth began
  double deviations = 0;
  std::int64_t since_step = 0;  ///< of a growth

  /// "jumped to 4.5, 1.8 times its recent peak". `measure` goes before the value: "an rms of ".
  [[nodiscard]] std::string describe(std::string_view measure) const;
};

/// Judges one name's size against its own spread and trend, on a logarithmic scale. It learns from
/// the largest call of each step. Plain data, so it can be saved as bytes.
class SpikeWatch {
 public:
  explicit SpikeWatch(CurveType type) noexcept : type_(type) {}

  [[nodiscard]] CurveType type() const noexcept { return type_; }
  [[nodiscard]] bool is_loss() const noexcept { return type_ <= CurveType::other_loss; }

  /// `value` is finite: a loss, or a tensor's rms.
  std::optional<Spike> see(std::int64_t step, double value, double spike_factor) noexcept;

 private:
  [[nodiscard]] double scaled(double value) const noexcept;
  [[nodiscard]] double unscaled(double height) const noexcept;
  [[nodiscard]] std::optional<Spike> judge(double height, double spike_factor) noexcept;
  void learn_step(std::int64_t next_step) noexcept;

  Baseline baseline_;
  double signed_unit_ = 0;  ///< set once a loss has been negative, and so has no logarithm
  double peak_ = 0;
  double excess_ = 0;  ///< the furthest that it has lately been above what was expected
  double low_ = 0;     ///< where it would be, had it grown no faster than is healthy
  double low_level_ = 0;
  double low_spread_ = 0;
  std::int64_t low_step_ = 0;

  // The step in hand.
  std::int64_t step_ = 0;
  double top_ = 0;
  std::uint8_t calls_ = 0;
  std::optional<Spike::Cause> jumped_;

  std::uint8_t steps_astray_ = 0;
  std::uint8_t growths_ = 0;
  CurveType type_;
};

}  // namespace tensortap::detail
