#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <utility>

#include "channel.h"

namespace tensortap::bindings {

/// A place in a model's forward pass: `act/<name>` together with `act_grad/<name>`.
class Point {
 public:
  Point(Channel act, Channel grad, nanobind::object state)
      : act_(std::move(act)), grad_(std::move(grad)), state_(std::move(state)) {}

  [[nodiscard]] const Channel& act() const noexcept { return act_; }
  [[nodiscard]] const Channel& grad() const noexcept { return grad_; }
  /// What the Python fallbacks remember about this place.
  [[nodiscard]] const nanobind::object& state() const noexcept { return state_; }

  /// Takes the tensor, and arranges for its gradient to be taken. `self` owns this object.
  void observe(nanobind::handle self, nanobind::handle tensor) const;

 private:
  [[nodiscard]] bool hook_plain_gradient(nanobind::handle tensor, std::uint32_t call) const;

  Channel act_;
  Channel grad_;
  nanobind::object state_;
};

}  // namespace tensortap::bindings
