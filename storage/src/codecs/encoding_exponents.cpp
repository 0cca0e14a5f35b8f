// Of a float that training made, only the exponent is predictable, and it seldom repeats in runs.
// So this moves the exponent into a byte of its own, and has zstd code each plane of bytes by
// frequency without searching it. A plane of noise is recognised from a sample, and copied.

#include <zstd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "codecs/encoding_codecs.h"
#include "codecs/zstd_workspace.h"

namespace tensortap::detail {
namespace {

// ZSTD_c_literalCompressionMode. A libzstd that refused it would only leave the tensor raw.
constexpr ZSTD_cParameter code_literals = ZSTD_c_experimentalParam5;

constexpr std::size_t rotation_batch = 64;  // a fixed length, which -O2 vectorises

template <typename Bits>
void split_rotated(const std::byte* __restrict in, std::size_t count, std::byte* __restrict out) {
  const auto split = [&](std::size_t first, auto length) {
    std::array<Bits, rotation_batch> bits;
    std::memcpy(bits.data(), in + (first * sizeof(Bits)), length * sizeof(Bits));
    for (std::size_t i = 0; i < length; ++i) {
      bits[i] = static_cast<Bits>(bits[i] << 1U | bits[i] >> ((8 * sizeof(Bits)) - 1));
    }
#pragma GCC unroll 8
    for (std::size_t plane = 0; plane < sizeof(Bits); ++plane) {
      std::byte* to = out + (plane * count) + first;
      for (std::size_t i = 0; i < length; ++i)
        to[i] = static_cast<std::byte>(bits[i] >> (8 * plane));
    }
  };
  std::size_t first = 0;
  for (; first + rotation_batch <= count; first += rotation_batch) {
    split(first, std::integral_constant<std::size_t, rotation_batch>{});
  }
  split(first, count - first);
}

template <typename Bits>
void join_rotated(const std::byte* __restrict in, std::size_t count, std::byte* __restrict out) {
  const auto join = [&](std::size_t first, auto length) {
    std::array<Bits, rotation_batch> bits;
    for (std::size_t i = 0; i < length; ++i) {
      Bits value = 0;
#pragma GCC unroll 8
      for (std::size_t plane = 0; plane < sizeof(Bits); ++plane) {
        value |=
            static_cast<Bits>(static_cast<Bits>(in[(plane * count) + first + i]) << (8 * plane));
      }
      bits[i] = static_cast<Bits>(value >> 1U | value << ((8 * sizeof(Bits)) - 1));
    }
    std::memcpy(out + (first * sizeof(Bits)), bits.data(), length * sizeof(Bits));
  };
  std::size_t first = 0;
  for (; first + rotation_batch <= count; first += rotation_batch) {
    join(first, std::integral_constant<std::size_t, rotation_batch>{});
  }
  join(first, count - first);
}

struct Rotation {
  using Move = void (*)(const std::byte*, std::size_t, std::byte*);
  Move split = nullptr;
  Move join = nullptr;
};

Rotation rotation_for(DType dtype) {
  if (dtype == DType::float64) return {split_rotated<std::uint64_t>, join_rotated<std::uint64_t>};
  if (dtype == DType::float32) return {split_rotated<std::uint32_t>, join_rotated<std::uint32_t>};
  if (dtype != DType::bfloat16 && dtype != DType::float16) return {};
  return {split_rotated<std::uint16_t>, join_rotated<std::uint16_t>};
}

}  // namespace

bool suits_exponents(DType dtype, std::span<const std::byte> elements) {
  if (rotation_for(dtype).split == nullptr) return false;
  // Stretches that come back, as in a sparse or a broadcast tensor, are worth a search.
  using Words = std::array<std::uint64_t, 4>;
  constexpr unsigned hash_bits = 12;
  std::array<std::uint32_t, std::size_t{1} << hash_bits> seen{};
  const std::size_t count = elements.size() / sizeof(Words);
  std::size_t repeats = 0;
  for (std::size_t i = 0; i < count; ++i) {
    Words words;
    std::memcpy(words.data(), &elements[i * sizeof words], sizeof words);
    const std::uint64_t sum =
        words[0] + std::rotl(words[1], 17) + std::rotl(words[2], 29) + std::rotl(words[3], 43);
    const std::uint64_t hash = (sum ^ (sum >> 32U)) * 0x9E3779B97F4A7C15U;
    const auto mark = static_cast<std::uint32_t>(hash >> 20U);
    repeats += std::exchange(seen[hash >> (64 - hash_bits)], mark) == mark ? 1 : 0;
  }
  return repeats * 8 < count;
}

bool encode_exponents(DType dtype, std::span<const std::byte> elements,
                      std::vector<std::byte>& out) {
  const Rotation rotation = rotation_for(dtype);
  if (rotation.split == nullptr) return false;
  thread_local ZstdWorkspace<ZSTD_createCCtx, ZSTD_freeCCtx> space;
  ZSTD_CCtx* context = space.context.get();
  // The fastest level passes over nearly all of its input, and would not code what it passes over.
  ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, ZSTD_minCLevel());
  ZSTD_CCtx_setParameter(context, code_literals, 1);
  const std::size_t width = element_size(dtype);
  std::size_t used = out.size();
  out.resize(used + elements.size());
  while (!elements.empty()) {
    const std::size_t count = std::min(elements.size(), zstd_chunk_bytes) / width;
    rotation.split(elements.data(), count, space.planes.data());
    elements = elements.subspan(count * width);
    for (std::size_t plane = 0; plane < width; ++plane) {
      const std::size_t size = ZSTD_compress2(context, out.data() + used, out.size() - used,
                                              &space.planes[plane * count], count);
      if (ZSTD_isError(size) != 0) return false;
      used += size;
    }
  }
  out.resize(used);
  return true;
}

bool decode_exponents(DType dtype, std::span<const std::byte> encoded,
                      std::span<std::byte> elements) {
  const Rotation rotation = rotation_for(dtype);
  if (rotation.join == nullptr) return false;
  thread_local ZstdWorkspace<ZSTD_createDCtx, ZSTD_freeDCtx> space;
  const std::size_t width = element_size(dtype);
  while (!elements.empty()) {
    const std::size_t count = std::min(elements.size(), zstd_chunk_bytes) / width;
    for (std::size_t plane = 0; plane < width; ++plane) {
      const std::size_t size = ZSTD_findFrameCompressedSize(encoded.data(), encoded.size());
      if (ZSTD_isError(size) != 0 ||
          ZSTD_decompressDCtx(space.context.get(), &space.planes[plane * count], count,
                              encoded.data(), size) != count) {
        return false;
      }
      encoded = encoded.subspan(size);
    }
    rotation.join(space.planes.data(), count, elements.data());
    elements = elements.subspan(count * width);
  }
  return encoded.empty();
}

}  // namespace tensortap::detail
