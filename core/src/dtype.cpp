#include "tensortap/dtype.h"

#include <algorithm>
#include <array>

namespace tensortap {
namespace {

// Indexed by the DType's number.
constexpr auto names = std::to_array<std::string_view>(
    {"unknown",         "bool",           "uint8",           "int8",
     "uint16",          "int16",          "uint32",          "int32",
     "uint64",          "int64",          "float16",         "bfloat16",
     "float32",         "float64",        "complex32",       "complex64",
     "complex128",      "float8_e4m3fn",  "float8_e4m3fnuz", "float8_e5m2",
     "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"});

}  // namespace

std::string_view to_string(DType dtype) noexcept {
  const auto number = static_cast<std::size_t>(dtype);
  return names[number < names.size() ? number : 0];
}

std::optional<DType> detail::parse_dtype(std::string_view name) noexcept {
  const auto* found = std::find(names.begin() + 1, names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<DType>(found - names.begin());
}

}  // namespace tensortap
