#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensortap/dtype.h"
#include "tensortap/stats.h"

// What a record's name and statistics say about it. Alerts and analyses must agree on this.
namespace tensortap::detail {

enum class Family : std::uint8_t {
  input,
  act,
  act_grad,
  grad,
  param,
  buffer,
  optim,
  loss,       ///< logged, with "loss" in its name
  grad_norm,  ///< logged, with "grad" or "norm" in its name
  scaler,
  other,
};

/// "tail/act/lstm:0" is {act, "tail/", "lstm"}.
struct TensorRole {
  Family family = Family::other;
  std::string_view prefix;  ///< a listener's name
  std::string_view owner;   ///< the module or the parameter
};

TensorRole role_of(std::string_view name) noexcept;

/// Whether a GradScaler's overflow reaches it.
constexpr bool is_gradient(Family family) noexcept {
  return family == Family::act_grad || family == Family::grad || family == Family::grad_norm;
}

inline constexpr std::string_view scaler_scale = "scaler/scale";
inline constexpr std::string_view scaler_skipped = "scaler/skipped";
/// A GradScaler that was not attached shows only as float16 gradients that overflow and do no
/// harm. From its default scale of 2^16, it needs fewer steps than this to settle.
inline constexpr int longest_unseen_overflow = 20;

constexpr bool has_nonfinite(const Stats& stats) noexcept {
  return stats.nan + stats.posinf + stats.neginf > 0;
}

enum class Finiteness : std::uint8_t {
  finite,
  mask,  ///< infinities that are surely meant
  /// Infinities that are meant if the name has always had them, as masked attention scores do.
  maybe_mask,
  broken,
};

Finiteness finiteness_of(std::string_view name, Family family, const Stats& stats) noexcept;

/// Whether its name says that it is a mask, or what a softmax takes.
bool is_named_like_mask(std::string_view name, Family family) noexcept;

/// The largest finite value of the types in which training overflows. The 8-bit floats have none
/// here, since they are scaled to fill their range.
std::optional<double> overflow_limit(DType dtype) noexcept;

Stats stats_of_number(double number) noexcept;

/// "is NaN", "has 3 NaN and 1 +inf among 512 values".
std::string describe_nonfinite(const Stats& stats);

}  // namespace tensortap::detail
