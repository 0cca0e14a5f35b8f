#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tensortap/core/payload.h"
#include "tensortap/dtype.h"

namespace tensortap::detail {

/// `wish`, or another that loses no more and suits these elements better.
Encoding best_encoding(Encoding wish, DType dtype, std::span<const std::byte> elements);

/// Appends `elements`, compressed, to `out`. Returns false and appends nothing if `encoding` does
/// not suit `dtype` or would not shrink them.
bool encode(Encoding encoding, DType dtype, std::span<const std::byte> elements,
            std::vector<std::byte>& out);

/// Fills `elements`, which has their original size. Throws DamageError if `encoded` is malformed.
void decode(Encoding encoding, DType dtype, std::span<const std::byte> encoded,
            std::span<std::byte> elements);

}  // namespace tensortap::detail
