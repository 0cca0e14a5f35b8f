#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace tensortap {

/// Element types. The numbers are stored in runs, so they never change.
enum class DType : std::uint8_t {
  boolean = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  uint32 = 6,
  int32 = 7,
  uint64 = 8,
  int64 = 9,
  float16 = 10,
  bfloat16 = 11,
  float32 = 12,
  float64 = 13,
  complex32 = 14,
  complex64 = 15,
  complex128 = 16,
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  float8_e8m0fnu = 21,
  float4_e2m1fn_x2 = 22,  ///< two values in each one-byte element
};

/// Bytes in one element, or 0 for a number that is no DType.
constexpr std::size_t element_size(DType dtype) noexcept {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8:
    case DType::int8:
    case DType::float8_e4m3fn:
    case DType::float8_e4m3fnuz:
    case DType::float8_e5m2:
    case DType::float8_e5m2fnuz:
    case DType::float8_e8m0fnu:
    case DType::float4_e2m1fn_x2:
      return 1;
    case DType::uint16:
    case DType::int16:
    case DType::float16:
    case DType::bfloat16:
      return 2;
    case DType::uint32:
    case DType::int32:
    case DType::float32:
    case DType::complex32:
      return 4;
    case DType::uint64:
    case DType::int64:
    case DType::float64:
    case DType::complex64:
      return 8;
    case DType::complex128:
      return 16;
  }
  return 0;
}

/// PyTorch's name without `torch.`: "bool", "float32", "float8_e4m3fn".
std::string_view to_string(DType dtype) noexcept;

/// A C++ type that has a DType.
template <typename T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) ||
                  std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

template <Element T>
constexpr DType dtype_of() noexcept {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (!std::is_integral_v<T>) {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  } else if constexpr (sizeof(T) == 1) {
    return std::is_signed_v<T> ? DType::int8 : DType::uint8;
  } else if constexpr (sizeof(T) == 2) {
    return std::is_signed_v<T> ? DType::int16 : DType::uint16;
  } else if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? DType::int32 : DType::uint32;
  } else {
    return std::is_signed_v<T> ? DType::int64 : DType::uint64;
  }
}

namespace detail {
std::optional<DType> parse_dtype(std::string_view name) noexcept;
}

}  // namespace tensortap
