#pragma once

#include <cstddef>
#include <cstdint>

#include "tensortap/core/reducer.h"
#include "tensortap/fingerprint.h"

// For results whose sums were taken elsewhere, as on a GPU.
namespace tensortap::detail {

/// What `encode_summary` gives for `cells` cells in `rank` kept dimensions.
std::size_t encoded_size(const Reducer& reducer, std::size_t rank, std::size_t cells);

/// What each element adds to a fingerprint's hash, besides its bits.
std::uint64_t hash_of_dtype(DType dtype) noexcept;
/// The reverse of `fingerprint_of`.
SummaryArray summary_of(const Fingerprint& print);

}  // namespace tensortap::detail
