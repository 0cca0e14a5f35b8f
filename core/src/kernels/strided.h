#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tensortap/core/payload.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// A tensor that is not empty, described by as few axes as its strides allow.
class Strided {
 public:
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;  ///< in bytes
  };

  explicit Strided(const TensorView& tensor) noexcept;

  /// Puts the elements in memory order and leaves out the repeats of an expanded tensor. Returns
  /// how often each one that remains was there.
  std::uint64_t forget_order() noexcept;

  [[nodiscard]] const std::byte* data() const noexcept { return data_; }
  [[nodiscard]] bool is_dense() const noexcept { return rank_ == 1 && axes_[0].stride == width_; }
  [[nodiscard]] std::int64_t element_count() const noexcept;

  /// Copies `count` elements in row-major order, from number `first` on. With `stream`, long rows
  /// go through `stream_bytes`, and the caller must fence.
  void gather(std::int64_t first, std::int64_t count, std::byte* out, bool stream) const noexcept;

 private:
  void append(Axis axis) noexcept;

  const std::byte* data_;
  std::int64_t width_;  ///< of an element, in bytes
  std::size_t rank_ = 0;
  // No axis has extent 1, so more than this would overflow the element count.
  std::array<Axis, max_dimensions> axes_;
};

}  // namespace tensortap::detail
