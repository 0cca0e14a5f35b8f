#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "tensortap/capture/device.h"
#include "value_view.h"

namespace tensortap::bindings {

/// A torch.Tensor on a GPU, as Python describes one that the extension cannot take by itself.
class DeviceValue final : public detail::DeviceTensor {
 public:
  /// `memory` is a ValueView's tuple, or None if it is not dense. `start_torch_ops()` gives the
  /// addresses of its TorchOpsRows.
  DeviceValue(nanobind::handle memory, int ordinal, std::uintptr_t stream_handle, bool in_capture,
              nanobind::object start_torch_ops);

 private:
  ValueView memory_;
};

}  // namespace tensortap::bindings
