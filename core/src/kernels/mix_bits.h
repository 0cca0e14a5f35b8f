#pragma once

#include <cstdint>

namespace tensortap::detail {

/// A one-to-one map in which each bit depends on all the others: SplitMix64's. Fingerprints in
/// stored runs depend on it.
constexpr std::uint64_t mix_bits(std::uint64_t bits) noexcept {
  bits += 0x9E37'79B9'7F4A'7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58'476D'1CE4'E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D0'49BB'1331'11EBU;
  return bits ^ (bits >> 31U);
}

}  // namespace tensortap::detail
