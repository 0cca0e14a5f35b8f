#pragma once

#include <cstddef>
#include <string_view>

namespace tensortap::detail {

constexpr bool is_surrogate(char32_t code) noexcept { return code >= 0xD800 && code <= 0xDFFF; }

/// Removes the first code point from `text`, which is not empty. A byte that begins no valid
/// UTF-8 sequence gives the surrogate 0xDC00 + byte, as Python's `surrogateescape` does.
constexpr char32_t take_code_point(std::string_view& text) noexcept {
  const char32_t lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;

  const char32_t invalid = 0xDC00 + lead;
  if (lead < 0xC2 || lead > 0xF4) return invalid;
  const std::size_t more = 1U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < more) return invalid;
  char32_t code = lead & (0x3FU >> more);
  for (const char byte : text.substr(0, more)) {
    const auto bits = static_cast<unsigned char>(byte);
    if ((bits & 0xC0U) != 0x80) return invalid;
    code = (code << 6U) | (bits & 0x3FU);
  }
  const bool overlong = (more == 2 && code < 0x800) || (more == 3 && code < 0x10000);
  if (overlong || is_surrogate(code) || code > 0x10FFFF) return invalid;
  text.remove_prefix(more);
  return code;
}

}  // namespace tensortap::detail
