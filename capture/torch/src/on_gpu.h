#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "tensortap/capture/device.h"

namespace tensortap::detail {

/// Tensors on any other kind of device are copied to the host synchronously. Tests change it.
inline c10::DeviceType gpu_device_type = c10::kCUDA;

inline bool is_on_gpu(const at::Tensor& tensor) {
  return tensor.device().type() == gpu_device_type;
}

/// Whether the current stream of the tensor's device is capturing a graph. An older LibTorch cannot
/// tell.
bool is_in_capture(const at::Tensor& tensor);

/// With the current stream of its device. `stored_as` is its dtype, if that can be stored.
DeviceTensor on_gpu(const at::Tensor& tensor, std::optional<DType> stored_as);

}  // namespace tensortap::detail
