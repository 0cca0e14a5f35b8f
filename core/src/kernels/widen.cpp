#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensortap/core/float_mode.h"
#include "tensortap/core/small_float.h"
#include "tensortap/core/tensor_copy.h"

namespace tensortap::detail {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

template <typename Stored, typename Convert>
void convert_each(const void* elements, std::span<double> out, Convert convert) {
  const auto* next = static_cast<const std::byte*>(elements);
  for (double& value : out) {
    Stored stored;
    std::memcpy(&stored, next, sizeof stored);  // `elements` need not be aligned
    next += sizeof stored;
    value = convert(stored);
  }
}

template <typename Stored>
void cast_each(const void* elements, std::span<double> out) {
  convert_each<Stored>(elements, out, [](Stored stored) { return static_cast<double>(stored); });
}

/// For one-byte formats, through a table made at compile time.
template <double (*Decode)(std::uint8_t)>
void look_up_each(const void* elements, std::span<double> out) {
  static constexpr auto table = [] {
    std::array<double, 256> values{};
    for (unsigned bits = 0; bits < 256; ++bits)
      values[bits] = Decode(static_cast<std::uint8_t>(bits));
    return values;
  }();
  convert_each<std::uint8_t>(elements, out, [](std::uint8_t bits) { return table[bits]; });
}

constexpr double boolean_value(std::uint8_t bits) { return bits == 0 ? 0 : 1; }
constexpr double e4m3fnuz_value(std::uint8_t bits) {
  return bits == 0x80 ? not_a_number : finite_value(bits, 4, 3, 8);
}
constexpr double e5m2_value(std::uint8_t bits) {
  if ((bits & 0x7FU) > 0x7C) return not_a_number;
  return float16_value(static_cast<std::uint16_t>(unsigned{bits} << 8U));
}
constexpr double e5m2fnuz_value(std::uint8_t bits) {
  return bits == 0x80 ? not_a_number : finite_value(bits, 5, 2, 16);
}
constexpr double e8m0fnu_value(std::uint8_t bits) {
  return bits == 0xFF ? not_a_number : power_of_two(bits - 127);
}
constexpr double first_e2m1fn_value(std::uint8_t bits) { return finite_value(bits, 2, 1, 1); }

/// Squares of floats cannot overflow a double, so only NaN needs the slow `hypot`, for which an
/// infinite part wins.
double magnitude(double real, double imaginary) {
  const double result = std::sqrt(real * real + imaginary * imaginary);
  return std::isnan(result) ? std::hypot(real, imaginary) : result;
}

}  // namespace

void widen(DType dtype, const void* elements, std::span<double> out) noexcept {
  const DefaultFloatMode mode;
  switch (dtype) {
    case DType::boolean:
      return look_up_each<boolean_value>(elements, out);
    case DType::uint8:
      return cast_each<std::uint8_t>(elements, out);
    case DType::int8:
      return cast_each<std::int8_t>(elements, out);
    case DType::uint16:
      return cast_each<std::uint16_t>(elements, out);
    case DType::int16:
      return cast_each<std::int16_t>(elements, out);
    case DType::uint32:
      return cast_each<std::uint32_t>(elements, out);
    case DType::int32:
      return cast_each<std::int32_t>(elements, out);
    case DType::uint64:
      return cast_each<std::uint64_t>(elements, out);
    case DType::int64:
      return cast_each<std::int64_t>(elements, out);
    case DType::float16:
      return convert_each<std::uint16_t>(elements, out, [](auto x) { return float16_value(x); });
    case DType::bfloat16:
      return convert_each<std::uint16_t>(elements, out, [](auto x) { return bfloat16_value(x); });
    case DType::float32:
      return cast_each<float>(elements, out);
    case DType::float64:
      return cast_each<double>(elements, out);
    case DType::complex32:
      return convert_each<std::array<std::uint16_t, 2>>(elements, out, [](auto z) {
        return magnitude(float16_value(z[0]), float16_value(z[1]));
      });
    case DType::complex64:
      return convert_each<std::array<float, 2>>(elements, out,
                                                [](auto z) { return magnitude(z[0], z[1]); });
    case DType::complex128:
      return convert_each<std::array<double, 2>>(elements, out,
                                                 [](auto z) { return std::hypot(z[0], z[1]); });
    case DType::float8_e4m3fn:
      return look_up_each<float8_e4m3fn_value>(elements, out);
    case DType::float8_e4m3fnuz:
      return look_up_each<e4m3fnuz_value>(elements, out);
    case DType::float8_e5m2:
      return look_up_each<e5m2_value>(elements, out);
    case DType::float8_e5m2fnuz:
      return look_up_each<e5m2fnuz_value>(elements, out);
    case DType::float8_e8m0fnu:
      return look_up_each<e8m0fnu_value>(elements, out);
    case DType::float4_e2m1fn_x2:
      return look_up_each<first_e2m1fn_value>(elements, out);
  }
  for (double& value : out) value = not_a_number;
}

}  // namespace tensortap::detail
