#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/value_blocks.h"
#include "tensortap/fingerprint.h"

// Stored fingerprints depend on every constant here. docs/internals/payloads.md has the formulas.
namespace tensortap::detail {

/// A one-to-one map in which each bit depends on all the others: SplitMix64's.
constexpr std::uint64_t mix_bits(std::uint64_t bits) noexcept {
  bits += 0x9E37'79B9'7F4A'7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58'476D'1CE4'E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D0'49BB'1331'11EBU;
  return bits ^ (bits >> 31U);
}

/// Positions come in pages. A key for each place in a page, and one for each page, spare the
/// kernel a random number for every value.
inline constexpr std::size_t page_length = 1024;

inline constexpr auto place_keys = [] {
  std::array<std::uint32_t, page_length + 1> keys{};  // one more, for a load that is shifted by one
  for (std::size_t place = 0; place < page_length; ++place) {
    keys[place] = static_cast<std::uint32_t>(mix_bits(place)) | 1U;
  }
  return keys;
}();

struct PageKey {
  explicit constexpr PageKey(std::uint64_t page) noexcept : bits(mix_bits(~page)) {}

  [[nodiscard]] constexpr std::uint64_t factor() const noexcept { return bits | 1U; }
  /// The top bit of this times a place's key is the sign of that place.
  [[nodiscard]] constexpr std::uint32_t sign_factor() const noexcept {
    return static_cast<std::uint32_t>(bits >> 32U) | 1U;
  }
  /// Turns from page to page, so that one channel of a tensor does not always meet the same sum.
  [[nodiscard]] constexpr std::size_t sum_of(std::size_t place) const noexcept {
    return (place + (bits >> 1U)) % Fingerprint::sketch_size;
  }

  std::uint64_t bits;
};

/// Adds values whose positions count up from `position`. `bits` has them as elements of `dtype`.
/// Needs DefaultFloatMode.
void add_to_fingerprint(const ValueBlock& values, DType dtype, const std::byte* bits,
                        std::uint64_t position, Fingerprint& print) noexcept;

}  // namespace tensortap::detail
