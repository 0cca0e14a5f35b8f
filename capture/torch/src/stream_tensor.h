#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "tensortap/capture/device.h"

namespace tensortap::detail {

/// Tensors on any other kind of device are copied to the host synchronously. Tests change it.
inline c10::DeviceType device_with_streams = c10::kCUDA;

inline bool has_stream(const at::Tensor& tensor) {
  return tensor.device().type() == device_with_streams;
}

/// A tensor with the current stream of its device, which in a hook is the one that produces it.
class StreamTensor final : public DeviceTensor {
 public:
  /// `stored_as` is its dtype, if that can be stored.
  StreamTensor(at::Tensor tensor, std::optional<DType> stored_as);

  std::unique_ptr<DeviceSummaries> summarise(bool fused) override;
  std::unique_ptr<Transfer> copy(std::uint64_t offset, std::size_t size,
                                 std::byte* pinned) override;

 private:
  at::Tensor tensor_;
  c10::Stream stream_;
  at::Tensor bytes_;  ///< row-major, made once for all fragments
};

}  // namespace tensortap::detail
