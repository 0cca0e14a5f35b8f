#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensortap/stats.h"

// What a record's name says about it. Alerts and analyses must agree on this.
namespace tensortap::detail {

enum class Family : std::uint8_t {
  input,
  act,
  op,
  attention,
  act_grad,
  op_grad,
  input_grad,
  grad,
  final_grad,
  param,
  buffer,
  optim,
  update,
  staleness,
  // The rest are logged, and go by the words in their names.
  loss,
  grad_norm,
  learning_rate,
  scaler,
  other,
};

/// "tail/act/lstm:0" is {act, "tail/", "lstm", "0"}.
struct TensorRole {
  Family family = Family::other;
  std::string_view prefix{};  ///< a listener's name
  std::string_view owner{};   ///< the module or the parameter
  std::string_view part{};    ///< which output, or the operator
};

TensorRole role_of(std::string_view name) noexcept;

inline constexpr std::string_view root_module = "__root__";
inline constexpr std::string_view scaler_scale = "scaler/scale";
inline constexpr std::string_view scaler_skipped = "scaler/skipped";

constexpr bool is_logged(Family family) noexcept { return family >= Family::loss; }
constexpr bool is_forward(Family family) noexcept { return family <= Family::attention; }

/// Whether it has the shape of a parameter or buffer, and is sharded like one.
constexpr bool is_model_state(Family family) noexcept {
  return family >= Family::grad && family <= Family::staleness;
}

/// Whether a GradScaler's overflow reaches it.
constexpr bool is_gradient(Family family) noexcept {
  return (family >= Family::act_grad && family <= Family::final_grad) ||
         family == Family::grad_norm;
}

/// A logged loss, or one that the model returns.
bool is_loss(std::string_view name, std::span<const std::int64_t> shape) noexcept;

/// Whether a loss is the one that training minimises: not one of its terms, nor a validation's.
bool is_training_loss(std::string_view name, std::string_view mode) noexcept;

/// Whether `word`, in lower case, is a whole word of `name`. "valLoss/ce_2" has val, loss and ce.
bool has_word(std::string_view name, std::string_view word) noexcept;

constexpr bool has_nonfinite(const Stats& stats) noexcept {
  return stats.nan + stats.posinf + stats.neginf > 0;
}

Stats stats_of_number(double number) noexcept;

}  // namespace tensortap::detail
