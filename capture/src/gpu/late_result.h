#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "gpu/cuda/parcel.h"
#include "tensortap/capture/device.h"

namespace tensortap::detail {

/// A record's bytes, which a device is still working out. Nothing here calls CUDA or the host. Once
/// it is launched, only the DeviceQueue calls it.
class LateResult {
 public:
  LateResult() = default;
  LateResult(const LateResult&) = delete;
  LateResult& operator=(const LateResult&) = delete;
  virtual ~LateResult() = default;

  /// Exact, except for a histogram.
  [[nodiscard]] virtual std::size_t most_bytes() const = 0;
  [[nodiscard]] virtual gpu::Delivery delivery() const noexcept = 0;
  /// Once it has arrived.
  virtual std::span<const std::byte> bytes() = 0;
};
using Late = std::shared_ptr<LateResult>;

/// A float64: the root of `squares`, and of the squared norms of `parts`, which are statistics.
Late late_norm(std::vector<Late> parts, long double squares);
/// `bytes`, once `parcel` has arrived.
Late late_copy(std::shared_ptr<gpu::Parcel> parcel, std::span<const std::byte> bytes);
/// Statistics from the rows of one tensor. It has failed if there are none.
Late late_torch_ops(std::vector<TorchOpsRow*> rows);

}  // namespace tensortap::detail
