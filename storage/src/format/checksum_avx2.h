#pragma once

#include <cstddef>
#include <cstdint>

namespace tensortap::detail {

/// `checksum`, compiled for AVX2 on x86-64, where it is twice as fast on large inputs.
std::uint64_t checksum_avx2(const void* data, std::size_t size, std::uint64_t seed) noexcept;

}  // namespace tensortap::detail
