#include "kernels/stream_bytes.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/stream_bytes.cpp"
#include <hwy/foreach_target.h>  // compiles this file once for each target
// Must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// `size` and the address `out` are multiples of 64.
void stream_lines(const std::byte* in, std::size_t size, std::byte* out) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  const hn::ScalableTag<std::uint8_t> d;
  const auto* from = reinterpret_cast<const std::uint8_t*>(in);
  auto* to = reinterpret_cast<std::uint8_t*>(out);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < size; i += hn::MaxLanes(d))
    hn::Stream(hn::LoadU(d, from + i), d, to + i);
#else
  std::memcpy(out, in, size);  // Arm cores stream long writes unasked
#endif
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::detail {

namespace {

constexpr std::size_t cache_line = 64;

// A core of these server chips streams at little more than half the speed of prefetched stores.
bool streams_slowly() noexcept {
#if HWY_ARCH_X86
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
         __builtin_cpu_is("cooperlake");
#else
  return false;
#endif
}

void copy_lines_with_prefetch(const std::byte* in, std::size_t size, std::byte* out) noexcept {
  constexpr std::size_t ahead = 4096;
  for (std::size_t i = 0; i < size; i += cache_line) {
    __builtin_prefetch(out + std::min(i + ahead, size), 1);
    std::memcpy(out + i, in + i, cache_line);
  }
}

}  // namespace

void stream_bytes(const std::byte* in, std::size_t size, std::byte* out) noexcept {
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(out) % cache_line;
  const std::size_t tail = (size - head) % cache_line;
  if (head != 0) std::memcpy(out, in, head);
  const auto copy_lines =
      streams_slowly() ? copy_lines_with_prefetch : TENSORTAP_FOR_THIS_CPU(stream_lines);
  copy_lines(in + head, size - head - tail, out + head);
  if (tail != 0) std::memcpy(out + size - tail, in + size - tail, tail);
}

void fence_streams() noexcept { hwy::FlushStream(); }

}  // namespace tensortap::detail
#endif
