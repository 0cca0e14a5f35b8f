#include <zstd.h>

#include <algorithm>

#include "codecs/encoding_codecs.h"
#include "codecs/zstd_workspace.h"

namespace tensortap::detail {
namespace {

constexpr int level = 1;

/// Moves between elements and planes: all first bytes, then all second bytes, and so on.
template <std::size_t Width, bool ToPlanes>
void transpose(const std::byte* __restrict in, std::size_t count, std::byte* __restrict out) {
  const auto move = [&](std::size_t i) {
#pragma GCC unroll 16
    for (std::size_t plane = 0; plane < Width; ++plane) {
      const std::size_t in_element = i * Width + plane;
      const std::size_t in_plane = plane * count + i;
      out[ToPlanes ? in_plane : in_element] = in[ToPlanes ? in_element : in_plane];
    }
  };
  constexpr std::size_t lanes = 16;  // a fixed length, which -O2 vectorises
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
#pragma GCC ivdep
    for (std::size_t k = 0; k < lanes; ++k) move(i + k);
  }
  for (; i < count; ++i) move(i);
}

template <bool ToPlanes>
void transpose(std::size_t width, const std::byte* in, std::size_t size, std::byte* out) {
  switch (width) {
    case 1:
      return transpose<1, ToPlanes>(in, size, out);
    case 2:
      return transpose<2, ToPlanes>(in, size / 2, out);
    case 4:
      return transpose<4, ToPlanes>(in, size / 4, out);
    case 8:
      return transpose<8, ToPlanes>(in, size / 8, out);
    default:
      return transpose<16, ToPlanes>(in, size / 16, out);
  }
}

/// Compresses all of `plane` onto `out`. Returns false once `out` would pass `limit`.
bool compress(ZSTD_CCtx* context, std::span<const std::byte> plane, ZSTD_EndDirective end,
              std::size_t limit, std::vector<std::byte>& out) {
  ZSTD_inBuffer input{plane.data(), plane.size(), 0};
  for (;;) {
    const std::size_t used = out.size();
    if (used >= limit) return false;
    out.resize(std::min(limit, used + ZSTD_compressBound(plane.size())));
    ZSTD_outBuffer output{out.data(), out.size(), used};
    const std::size_t pending = ZSTD_compressStream2(context, &output, &input, end);
    if (ZSTD_isError(pending) != 0) return false;
    out.resize(output.pos);
    if (input.pos == input.size && (pending == 0 || end == ZSTD_e_continue)) return true;
  }
}

}  // namespace

bool encode_zstd(DType dtype, std::span<const std::byte> elements, std::vector<std::byte>& out) {
  thread_local ZstdWorkspace<ZSTD_createCCtx, ZSTD_freeCCtx> space;
  ZSTD_CCtx* context = space.context.get();
  ZSTD_CCtx_reset(context, ZSTD_reset_session_only);
  ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
  ZSTD_CCtx_setPledgedSrcSize(context, elements.size());
  const std::size_t width = element_size(dtype);
  const std::size_t limit = out.size() + elements.size();
  while (!elements.empty()) {
    const std::size_t size = std::min(elements.size(), zstd_chunk_bytes);
    transpose<true>(width, elements.data(), size, space.planes.data());
    elements = elements.subspan(size);
    const std::size_t count = size / width;
    for (std::size_t plane = 0; plane < width; ++plane) {
      // Exponents and fractions differ so much that each plane earns a block, and so a code, of its
      // own.
      ZSTD_EndDirective end = count >= 256 ? ZSTD_e_flush : ZSTD_e_continue;
      if (elements.empty() && plane + 1 == width) end = ZSTD_e_end;
      if (!compress(context, {&space.planes[plane * count], count}, end, limit, out)) return false;
    }
  }
  return true;
}

bool decode_zstd(DType dtype, std::span<const std::byte> encoded, std::span<std::byte> elements) {
  if (ZSTD_getFrameContentSize(encoded.data(), encoded.size()) != elements.size()) return false;
  thread_local ZstdWorkspace<ZSTD_createDCtx, ZSTD_freeDCtx> space;
  // zstd checks that the frame has the size that it states.
  const std::size_t size = ZSTD_decompressDCtx(space.context.get(), elements.data(),
                                               elements.size(), encoded.data(), encoded.size());
  if (size != elements.size()) return false;
  for (std::size_t at = 0; at < size; at += zstd_chunk_bytes) {
    const std::span<std::byte> chunk = elements.subspan(at, std::min(size - at, zstd_chunk_bytes));
    std::ranges::copy(chunk, space.planes.begin());
    transpose<false>(element_size(dtype), space.planes.data(), chunk.size(), chunk.data());
  }
  return true;
}

}  // namespace tensortap::detail
