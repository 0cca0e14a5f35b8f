#pragma once

#include <cstdint>
#include <span>

#include "tensortap/tensor_view.h"

namespace tensortap::detail {

class DeviceTensor;
class SelectedValues;

/// A tensor's values, however they are arranged.
struct Source {
  std::span<const std::int64_t> shape;
  TensorView values;
  const TensorView* indices = nullptr;  ///< of a sparse tensor
  DeviceTensor* device = nullptr;  ///< if the values are there, and `values.data` is not to be read
  const SelectedValues* selected = nullptr;  ///< if they are what that has made of the tensor
};

}  // namespace tensortap::detail
