#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "tensortap/capture/device.h"

namespace tensortap::bindings {

/// A torch.Tensor on a GPU. The work is done by `engine`, of Python's `devices.CopyEngine`.
class DeviceValue final : public detail::DeviceTensor {
 public:
  /// With an empty or unknown `dtype_name`, it is not dense.
  DeviceValue(nanobind::object python_engine, nanobind::object tensor, std::string_view dtype_name,
              std::vector<std::int64_t> extents);

  std::unique_ptr<detail::DeviceSummaries> summarise(bool fused) override;
  std::unique_ptr<detail::Transfer> copy(std::uint64_t offset, std::size_t size,
                                         std::byte* pinned) override;

 private:
  nanobind::object engine_;
  nanobind::object tensor_;
  std::vector<std::int64_t> shape_;
  nanobind::object bytes_;  ///< row-major, made once for all fragments
};

}  // namespace tensortap::bindings
