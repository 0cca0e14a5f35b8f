#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "codecs/encoding_codecs.h"
#include "tensortap/core/small_float.h"
#include "tensortap/core/tensor_copy.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t batch = 512;  ///< values that pass through double precision at a time
constexpr std::size_t mx_block = 32;
constexpr int mx_scale_bias = 127;
constexpr int e4m3_max_exponent = 8;
constexpr unsigned e4m3_largest = 0x7E;
constexpr unsigned e4m3_nan = 0x7F;
constexpr double infinity = std::numeric_limits<double>::infinity();

bool is_wide(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }
bool is_half(DType dtype) { return dtype == DType::bfloat16 || dtype == DType::float16; }

/// The exponent and fraction bits nearest to `magnitude`, ties to even, with no upper limit.
template <unsigned FractionBits, int Bias>
std::uint64_t round_magnitude(double magnitude) {
  constexpr unsigned dropped = 52 - FractionBits;
  // Adding this leaves a denormal's digits, rounded, in the last bits.
  constexpr double aligner = power_of_two(1 - Bias + static_cast<int>(dropped));
  const std::uint64_t denormal =
      std::bit_cast<std::uint64_t>(magnitude + aligner) - std::bit_cast<std::uint64_t>(aligner);
  auto bits = std::bit_cast<std::uint64_t>(magnitude);
  bits += (std::uint64_t{1} << (dropped - 1)) - 1 + ((bits >> dropped) & 1U);
  const std::uint64_t normal = (bits >> dropped) - (std::uint64_t{1023 - Bias} << FractionBits);
  const std::uint64_t is_small = -static_cast<std::uint64_t>(magnitude < power_of_two(1 - Bias));
  return (denormal & is_small) | (normal & ~is_small);  // no branch: zeros come at random
}

/// Returns false if a finite value is too large.
template <unsigned FractionBits, int Bias>
bool store_halves(std::span<const double> values, std::byte* out) {
  constexpr std::uint64_t infinite = std::uint64_t{2 * Bias + 1} << FractionBits;
  for (const double value : values) {
    std::uint64_t bits = round_magnitude<FractionBits, Bias>(std::abs(value));
    if (bits >= infinite) {
      if (std::isfinite(value)) return false;
      bits = std::isnan(value) ? infinite | (1U << (FractionBits - 1)) : infinite;
    }
    const auto half =
        static_cast<std::uint16_t>(bits | (std::bit_cast<std::uint64_t>(value) >> 63U << 15U));
    std::memcpy(out, &half, sizeof half);
    out += sizeof half;
  }
  return true;
}

/// The inverse of `widen` for the four float types. Returns false if a finite value is too large.
bool narrow(std::span<const double> values, DType dtype, std::byte* out) {
  if (dtype == DType::bfloat16) return store_halves<7, 127>(values, out);
  if (dtype == DType::float16) return store_halves<10, 15>(values, out);
  if (dtype == DType::float64) {
    std::memcpy(out, values.data(), values.size_bytes());
    return true;
  }
  for (const double value : values) {
    const auto single = static_cast<float>(value);
    if (std::isinf(single) && std::isfinite(value)) return false;
    std::memcpy(out, &single, sizeof single);
    out += sizeof single;
  }
  return true;
}

bool convert(DType from, std::span<const std::byte> in, DType to, std::byte* out) {
  std::array<double, batch> storage{};
  const std::size_t count = in.size() / element_size(from);
  for (std::size_t at = 0; at < count; at += batch) {
    const std::span<double> values(storage.data(), std::min(batch, count - at));
    widen(from, &in[at * element_size(from)], values);
    if (!narrow(values, to, out + at * element_size(to))) return false;
  }
  return true;
}

/// The exponent of the scale that OCP's conversion gives a block, from its finite values.
int shared_exponent(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const int exponent = static_cast<int>(std::bit_cast<std::uint64_t>(largest) >> 52U) - 1023;
  return std::max(exponent - e4m3_max_exponent, -mx_scale_bias);
}

constexpr std::size_t divide_up(std::size_t count, std::size_t by) { return (count + by - 1) / by; }

}  // namespace

bool encode_halves(DType half, DType dtype, std::span<const std::byte> elements,
                   std::vector<std::byte>& out) {
  if (!is_wide(dtype)) return false;
  const std::size_t start = out.size();
  out.resize(start + elements.size() / element_size(dtype) * 2);
  return convert(dtype, elements, half, &out[start]);
}

bool decode_halves(DType half, DType dtype, std::span<const std::byte> encoded,
                   std::span<std::byte> elements) {
  return is_wide(dtype) && encoded.size() == elements.size() / element_size(dtype) * 2 &&
         convert(half, encoded, dtype, elements.data());
}

bool encode_mx8(DType dtype, std::span<const std::byte> elements, std::vector<std::byte>& out) {
  if (!is_wide(dtype) && !is_half(dtype)) return false;
  const std::size_t count = elements.size() / element_size(dtype);
  const std::size_t start = out.size();
  out.resize(start + count + divide_up(count, mx_block));
  std::byte* codes = &out[start];
  std::byte* scales = codes + count;
  std::vector<std::byte> infinite;  // E4M3 has no infinity, so a bit tells it from NaN
  std::size_t non_finite = 0;
  std::array<double, mx_block> storage{};
  for (std::size_t at = 0; at < count; at += mx_block) {
    const std::span<double> values(storage.data(), std::min(mx_block, count - at));
    widen(dtype, &elements[at * element_size(dtype)], values);
    const int exponent = shared_exponent(values);
    if (exponent > mx_scale_bias) return false;
    *scales++ = static_cast<std::byte>(exponent + mx_scale_bias);
    const double unscale = power_of_two(-exponent);
    for (const double value : values) {
      std::uint64_t code =
          std::min<std::uint64_t>(round_magnitude<3, 7>(std::abs(value) * unscale), e4m3_largest);
      if (!std::isfinite(value)) {
        code = e4m3_nan;
        if (non_finite % 8 == 0) infinite.emplace_back();
        if (std::isinf(value)) infinite.back() |= std::byte{1} << (non_finite % 8);
        ++non_finite;
      }
      *codes++ = static_cast<std::byte>(code | (std::bit_cast<std::uint64_t>(value) >> 63U << 7U));
    }
  }
  out.insert(out.end(), infinite.begin(), infinite.end());
  return true;
}

bool decode_mx8(DType dtype, std::span<const std::byte> encoded, std::span<std::byte> elements) {
  const std::size_t count = elements.size() / element_size(dtype);
  const std::size_t blocks = divide_up(count, mx_block);
  if ((!is_wide(dtype) && !is_half(dtype)) || encoded.size() < count + blocks) return false;
  const std::span<const std::byte> infinite = encoded.subspan(count + blocks);
  std::size_t non_finite = 0;
  std::array<double, mx_block> storage{};
  for (std::size_t at = 0; at < count; at += mx_block) {
    const std::span<double> values(storage.data(), std::min(mx_block, count - at));
    widen(DType::float8_e4m3fn, &encoded[at], values);
    const int exponent = std::to_integer<int>(encoded[count + at / mx_block]) - mx_scale_bias;
    if (exponent > mx_scale_bias) return false;
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] *= power_of_two(exponent);
      if (!std::isnan(values[i])) continue;
      if (non_finite / 8 >= infinite.size()) return false;
      const bool is_infinite =
          ((infinite[non_finite / 8] >> (non_finite % 8)) & std::byte{1}) != std::byte{0};
      values[i] = std::copysign(is_infinite ? infinity : values[i],
                                encoded[at + i] >= std::byte{0x80} ? -1.0 : 1.0);
      ++non_finite;
    }
    if (!narrow(values, dtype, &elements[at * element_size(dtype)])) return false;
  }
  return infinite.size() == divide_up(non_finite, 8);
}

}  // namespace tensortap::detail
