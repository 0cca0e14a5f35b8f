#include "tensortap/storage/encoding.h"

#include <fmt/format.h>

#include <algorithm>

#include "codecs/encoding_codecs.h"
#include "tensortap/core/float_mode.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

bool holds_elements(DType dtype, std::size_t size) {
  return size != 0 && element_size(dtype) != 0 && size % element_size(dtype) == 0;
}

bool try_encode(Encoding encoding, DType dtype, std::span<const std::byte> elements,
                std::vector<std::byte>& out) {
  switch (encoding) {
    case Encoding::raw:
      return false;
    case Encoding::zstd:
      return encode_zstd(dtype, elements, out);
    case Encoding::bf16:
      return encode_halves(DType::bfloat16, dtype, elements, out);
    case Encoding::fp16:
      return encode_halves(DType::float16, dtype, elements, out);
    case Encoding::mx8_e4m3:
      return encode_mx8(dtype, elements, out);
    case Encoding::exponents:
      return encode_exponents(dtype, elements, out);
  }
  return false;
}

bool try_decode(Encoding encoding, DType dtype, std::span<const std::byte> encoded,
                std::span<std::byte> elements) {
  if (encoding != Encoding::raw && !holds_elements(dtype, elements.size())) return false;
  switch (encoding) {
    case Encoding::raw:
      if (encoded.size() != elements.size()) return false;
      std::ranges::copy(encoded, elements.begin());
      return true;
    case Encoding::zstd:
      return decode_zstd(dtype, encoded, elements);
    case Encoding::bf16:
      return decode_halves(DType::bfloat16, dtype, encoded, elements);
    case Encoding::fp16:
      return decode_halves(DType::float16, dtype, encoded, elements);
    case Encoding::mx8_e4m3:
      return decode_mx8(dtype, encoded, elements);
    case Encoding::exponents:
      return decode_exponents(dtype, encoded, elements);
  }
  throw DamageError(
      fmt::format("a tensor has the unknown encoding {}. If a newer tensortap wrote it, upgrade.",
                  static_cast<int>(encoding)));
}

}  // namespace

Encoding best_encoding(Encoding wish, DType dtype, std::span<const std::byte> elements) {
  return wish == Encoding::zstd && suits_exponents(dtype, elements) ? Encoding::exponents : wish;
}

bool encode(Encoding encoding, DType dtype, std::span<const std::byte> elements,
            std::vector<std::byte>& out) {
  if (!holds_elements(dtype, elements.size())) return false;
  const DefaultFloatMode mode;
  const std::size_t start = out.size();
  if (try_encode(encoding, dtype, elements, out) && out.size() - start < elements.size())
    return true;
  out.resize(start);
  return false;
}

void decode(Encoding encoding, DType dtype, std::span<const std::byte> encoded,
            std::span<std::byte> elements) {
  const DefaultFloatMode mode;
  if (try_decode(encoding, dtype, encoded, elements)) return;
  throw DamageError(fmt::format("{} stored bytes with encoding {} do not decode to {} bytes of {}",
                                encoded.size(), static_cast<int>(encoding), elements.size(),
                                to_string(dtype)));
}

}  // namespace tensortap::detail
