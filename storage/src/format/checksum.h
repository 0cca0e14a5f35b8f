#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {

/// XXH3, 64 bits.
std::uint64_t checksum(const void* data, std::size_t size, std::uint64_t seed = 0) noexcept;

/// For a structure that ends with its own `checksum`.
template <typename Stored>
std::uint64_t checksum_of(const Stored& stored) noexcept {
  return checksum(&stored, offsetof(Stored, checksum));
}

inline std::uint32_t row_checksum(const Row& row, std::size_t size, std::uint64_t number) noexcept {
  const auto bytes = std::as_bytes(std::span(&row, 1)).first(size).subspan(sizeof row.checksum);
  return static_cast<std::uint32_t>(checksum(bytes.data(), bytes.size(), number));
}

inline std::uint32_t text_checksum(std::uint32_t id, std::string_view text) noexcept {
  return static_cast<std::uint32_t>(checksum(text.data(), text.size(), id));
}

inline std::uint64_t zone_checksum(const Zone& zone, std::uint64_t number) noexcept {
  return checksum(&zone.steps, sizeof zone.steps, number);
}

}  // namespace tensortap::detail
