#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/arguments.h"

namespace tensortap::detail::gpu {

class Gpu;

enum class Delivery : std::uint8_t { under_way, arrived, failed };

/// Mapped host memory that one launch writes to, behind a Receipt. Looking at it calls nothing of
/// CUDA's, so it works during a graph's capture and after the device has failed. The memory is
/// reused once it has arrived, and never freed.
class Parcel {
 public:
  /// Needs the context of `gpu`. Throws Error.
  Parcel(const Gpu& gpu, std::size_t size);
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;
  ~Parcel();

  /// A device sees both at the same addresses as the host.
  [[nodiscard]] Receipt* receipt() const noexcept { return receipt_; }
  [[nodiscard]] std::byte* data() const noexcept {
    return reinterpret_cast<std::byte*>(receipt_ + 1);
  }
  [[nodiscard]] const Gpu& gpu() const noexcept { return gpu_; }

  /// A launch will write to it. Until then it counts as failed.
  void mark_sent() noexcept { sent_ = true; }
  [[nodiscard]] Delivery delivery() const noexcept;

 private:
  const Gpu& gpu_;
  std::size_t size_class_;
  Receipt* receipt_;
  bool sent_ = false;
};

}  // namespace tensortap::detail::gpu
