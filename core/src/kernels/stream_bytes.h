#pragma once

#include <cstddef>

namespace tensortap::detail {

/// A `memcpy` of at least 64 bytes into cold memory. Where that is faster, it writes past the
/// cache, so it neither reads the old bytes nor evicts the trainer's data. Its stores are unordered
/// until `fence_streams`.
void stream_bytes(const std::byte* in, std::size_t size, std::byte* out) noexcept;

void fence_streams() noexcept;

}  // namespace tensortap::detail
