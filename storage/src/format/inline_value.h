#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "format/file_io.h"
#include "tensortap/core/float_mode.h"
#include "tensortap/dtype.h"

namespace tensortap::detail {

template <typename Element>
bool write_value_as(double value, std::span<std::byte> out) {
  if constexpr (std::is_integral_v<Element>) {
    constexpr auto lowest = static_cast<double>(std::numeric_limits<Element>::min());
    if (!(value >= lowest && value < -lowest)) return false;
  }
  if (out.size() != sizeof(Element)) return false;
  std::ranges::copy(bytes_of(static_cast<Element>(value)), out.begin());
  return true;
}

/// The bytes of a number that needs no place in the heap. False for any but the usual dtypes.
inline bool write_value_as(DType dtype, double value, std::span<std::byte> out) {
  const DefaultFloatMode mode;
  if (dtype == DType::float64) return write_value_as<double>(value, out);
  if (dtype == DType::float32) return write_value_as<float>(value, out);
  if (dtype == DType::int64) return write_value_as<std::int64_t>(value, out);
  return dtype == DType::int32 && write_value_as<std::int32_t>(value, out);
}

inline bool is_value_in_dtype(DType dtype, double value, std::span<const std::byte> element) {
  std::array<std::byte, sizeof(double)> room{};
  const auto again = std::span(room).first(std::min(room.size(), element.size()));
  return write_value_as(dtype, value, again) && std::ranges::equal(again, element);
}

}  // namespace tensortap::detail
