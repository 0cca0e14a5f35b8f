#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tensortap/dtype.h"

// The formats in docs/internals/payloads.md. `elements` is not empty and holds whole elements.
// An encoder appends to `out`, and may leave a part there when it gives up. A decoder returns
// false for malformed bytes.
namespace tensortap::detail {

bool encode_zstd(DType dtype, std::span<const std::byte> elements, std::vector<std::byte>& out);
bool decode_zstd(DType dtype, std::span<const std::byte> encoded, std::span<std::byte> elements);

/// Whether they are floats that `encode_exponents` will shrink about as well as any search could.
bool suits_exponents(DType dtype, std::span<const std::byte> elements);
bool encode_exponents(DType dtype, std::span<const std::byte> elements,
                      std::vector<std::byte>& out);
bool decode_exponents(DType dtype, std::span<const std::byte> encoded,
                      std::span<std::byte> elements);

/// `half` is bfloat16 or float16.
bool encode_halves(DType half, DType dtype, std::span<const std::byte> elements,
                   std::vector<std::byte>& out);
bool decode_halves(DType half, DType dtype, std::span<const std::byte> encoded,
                   std::span<std::byte> elements);

bool encode_mx8(DType dtype, std::span<const std::byte> elements, std::vector<std::byte>& out);
bool decode_mx8(DType dtype, std::span<const std::byte> encoded, std::span<std::byte> elements);

}  // namespace tensortap::detail
