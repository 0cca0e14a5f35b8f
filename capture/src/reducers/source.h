#pragma once

#include <cstdint>
#include <span>

#include "gpu/late_result.h"
#include "tensortap/capture/device.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

class SelectedValues;

/// A tensor's values, however they are arranged.
struct Source {
  std::span<const std::int64_t> shape;
  TensorView values;
  const TensorView* indices = nullptr;  ///< of a sparse tensor
  const DeviceTensor* device =
      nullptr;  ///< if the values are there, and `values.data` is not to be read
  const SelectedValues* selected = nullptr;  ///< if they are what that has made of the tensor
  std::span<const Late> late{};  ///< what the device is making of it, by the Route's reductions

  static Source on_device(const DeviceTensor& tensor, std::span<const Late> late) noexcept {
    return {.shape = tensor.view.shape, .values = tensor.view, .device = &tensor, .late = late};
  }
};

}  // namespace tensortap::detail
