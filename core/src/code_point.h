#pragma once

#include <utf8proc.h>

#include <cstddef>
#include <string_view>

namespace tensortap::detail {

constexpr bool is_surrogate(char32_t code) noexcept { return code >= 0xD800 && code <= 0xDFFF; }

/// Removes the first code point from `text`, which is not empty. A byte that begins no valid
/// UTF-8 sequence gives the surrogate 0xDC00 + byte, as Python's `surrogateescape` does.
inline char32_t take_code_point(std::string_view& text) noexcept {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(bytes, std::ssize(text), &code);
  text.remove_prefix(size > 0 ? static_cast<std::size_t>(size) : 1);
  return size > 0 ? static_cast<char32_t>(code) : 0xDC00 + char32_t{bytes[0]};
}

}  // namespace tensortap::detail
