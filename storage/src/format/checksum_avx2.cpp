// Include nothing else here: the linker could pick this file's copy of an inline function for a
// processor without AVX2.
#include "format/checksum_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tensortap::detail {

std::uint64_t checksum_avx2(const void* data, std::size_t size, std::uint64_t seed) noexcept {
  return XXH3_64bits_withSeed(data, size, seed);
}

}  // namespace tensortap::detail
