#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensortap/dtype.h"

namespace tensortap {

/// A tensor in host memory that somebody else owns, as do the shape and the strides.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::span<const std::int64_t> shape{};    ///< empty for a single number
  std::span<const std::int64_t> strides{};  ///< in elements, any sign; empty means row-major

  [[nodiscard]] std::uint64_t element_count() const noexcept {
    std::uint64_t count = 1;
    for (const std::int64_t extent : shape) count *= static_cast<std::uint64_t>(extent);
    return count;
  }

  /// The size of a row-major copy.
  [[nodiscard]] std::uint64_t byte_count() const noexcept {
    return element_count() * element_size(dtype);
  }
};

}  // namespace tensortap
