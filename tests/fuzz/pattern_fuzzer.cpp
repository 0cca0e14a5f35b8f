// The input is a pattern, a zero byte and a name.

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tensortap/core/glob.h"
#include "tensortap/core/text.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using tensortap::detail::glob_match;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string pattern(input.substr(0, input.find('\0')));
  const std::string name(input.substr(std::min(size, pattern.size() + 1)));
  const bool matches = glob_match(pattern, name);

  if (matches && !glob_match("*" + pattern + "*", "<" + name + ">")) std::abort();
  const bool literal = pattern.find_first_of("*?[") == std::string::npos;
  if (literal && tensortap::detail::is_utf8(input) && matches != (pattern == name)) std::abort();
  return 0;
}
