#include "format/checksum.h"

#include <xxhash.h>

#include "format/checksum_avx2.h"

namespace tensortap::detail {

std::uint64_t checksum(const void* data, std::size_t size, std::uint64_t seed) noexcept {
#ifdef __x86_64__
  // Not every build of libxxhash chooses its instructions at run time.
  if (__builtin_cpu_supports("avx2")) return checksum_avx2(data, size, seed);
#endif
  return XXH3_64bits_withSeed(data, size, seed);
}

}  // namespace tensortap::detail
