#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <utility>

#include "site.h"

namespace tensortap::bindings {

/// The sites of a tensor of the forward pass and of its gradient, as `act/x` and `act_grad/x`.
class SitePair {
 public:
  SitePair(Site value, Site gradient, nanobind::object state)
      : value_(std::move(value)), gradient_(std::move(gradient)), state_(std::move(state)) {}

  [[nodiscard]] const Site& value() const noexcept { return value_; }
  [[nodiscard]] const Site& gradient() const noexcept { return gradient_; }
  /// What the Python fallbacks remember about this pair.
  [[nodiscard]] const nanobind::object& state() const noexcept { return state_; }

  /// Takes the tensor, and arranges for its gradient to be taken. `self` owns this object.
  void observe(nanobind::handle self, nanobind::handle tensor) const;

 private:
  [[nodiscard]] bool hook_plain_gradient(nanobind::handle tensor, std::uint32_t call) const;

  Site value_;
  Site gradient_;
  nanobind::object state_;
};

}  // namespace tensortap::bindings
