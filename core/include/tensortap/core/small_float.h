#pragma once

#include <bit>
#include <cstdint>
#include <limits>

// The values of the floating-point formats that C++ lacks.
namespace tensortap::detail {

/// 2^exponent, for -1022 to 1023.
constexpr double power_of_two(int exponent) noexcept {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

/// A sign, exponent and fraction read as a finite number, denormals included.
constexpr double finite_value(unsigned bits, unsigned exponent_bits, unsigned fraction_bits,
                              int bias) noexcept {
  const unsigned fraction = bits & ((1U << fraction_bits) - 1);
  const unsigned exponent = (bits >> fraction_bits) & ((1U << exponent_bits) - 1);
  const unsigned digits = exponent == 0 ? fraction : fraction | (1U << fraction_bits);
  const int scale =
      static_cast<int>(exponent == 0 ? 1 : exponent) - bias - static_cast<int>(fraction_bits);
  const double magnitude = digits * power_of_two(scale);
  return ((bits >> (exponent_bits + fraction_bits)) & 1U) != 0 ? -magnitude : magnitude;
}

constexpr float bfloat16_value(std::uint16_t bits) noexcept {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

constexpr float float16_value(std::uint16_t bits) noexcept {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}

constexpr double float8_e4m3fn_value(std::uint8_t bits) noexcept {
  if ((bits & 0x7FU) == 0x7F) return std::numeric_limits<double>::quiet_NaN();
  return finite_value(bits, 4, 3, 7);
}

}  // namespace tensortap::detail
