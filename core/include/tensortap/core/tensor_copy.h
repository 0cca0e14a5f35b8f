#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// Fills `out` with the bytes from `offset` on of `tensor` in row-major order. `offset` and the
/// size of `out` are multiples of the element size. Large copies bypass the cache and are fenced,
/// so a release store that follows publishes them. Allocates nothing.
void copy_row_major(const TensorView& tensor, std::uint64_t offset,
                    std::span<std::byte> out) noexcept;

/// Widens `out.size()` adjacent elements to double. A complex value gives its magnitude, and a
/// float4 pair its first value.
void widen(DType dtype, const void* elements, std::span<double> out) noexcept;

}  // namespace tensortap::detail
