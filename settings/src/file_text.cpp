#include "file_text.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>

#include "tensortap/core/file.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t max_file_bytes = std::size_t{256} << 10U;

[[noreturn]] void refuse(const std::filesystem::path& file, std::string_view cause) {
  throw BadValueError(
      fmt::format("cannot read the settings file {}: {}. Check that the path names a YAML or JSON "
                  "file of settings.",
                  printable(file.native()), cause));
}

/// Stops just past the limit, since the file may be endless.
std::string read_bytes(const std::filesystem::path& file) {
  const Fd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) refuse(file, std::generic_category().message(errno));
  std::string bytes(max_file_bytes + 1, '\0');
  std::size_t size = 0;
  while (size < bytes.size()) {
    const ssize_t got = ::read(fd.get(), &bytes[size], bytes.size() - size);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse(file, std::generic_category().message(errno));
    if (got == 0) break;
    size += static_cast<std::size_t>(got);
  }
  if (size > max_file_bytes) refuse(file, "it is larger than " + format_size(max_file_bytes));
  bytes.resize(size);
  return bytes;
}

void append_utf8(char32_t code, std::string& text) {
  unsigned more = 0;
  for (const char32_t limit : {0x80U, 0x800U, 0x10000U}) more += code >= limit ? 1 : 0;
  const unsigned lead = more == 0 ? 0 : 0xFF80U >> more;
  text += static_cast<char>(lead | (code >> (6 * more)));
  while (more-- > 0) text += static_cast<char>(0x80U | ((code >> (6 * more)) & 0x3FU));
}

/// From UTF-16 or UTF-32. A lone surrogate stays invalid, for the setting that holds it to refuse.
std::string to_utf8(std::string_view bytes, std::size_t width, bool big_endian) {
  const auto unit_at = [&](std::size_t at) {
    char32_t unit = 0;
    for (std::size_t i = 0; i < width && at + width <= bytes.size(); ++i) {
      unit =
          (unit << 8U) | static_cast<unsigned char>(bytes[at + (big_endian ? i : width - 1 - i)]);
    }
    return unit;
  };
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += width) {
    char32_t code = unit_at(at);
    if (code >> 10U == 0xD800U >> 10U && unit_at(at + width) >> 10U == 0xDC00U >> 10U) {
      at += width;
      code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit_at(at) & 0x3FFU);
    }
    append_utf8(code, text);
  }
  return text;
}

/// Without a byte-order mark, the zero bytes of the first character tell, as in YAML's own rule.
std::string decoded(const std::string& bytes) {
  const auto zero_at = [&](std::size_t at) { return at < bytes.size() && bytes[at] == '\0'; };
  if (zero_at(0) && zero_at(1)) return to_utf8(bytes, 4, true);
  if (zero_at(2) && zero_at(3)) return to_utf8(bytes, 4, false);
  if (bytes.starts_with("\xFE\xFF") || zero_at(0)) return to_utf8(bytes, 2, true);
  if (bytes.starts_with("\xFF\xFE") || zero_at(1)) return to_utf8(bytes, 2, false);
  return bytes;
}

}  // namespace

std::string read_settings_text(const std::filesystem::path& file) {
  const std::string utf8 = decoded(read_bytes(file));
  std::string_view rest = utf8;
  while (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  std::string text;
  for (; !rest.empty(); rest.remove_prefix(1)) {
    // yaml-cpp would take 0x04 for the end of the file.
    if (rest.front() == '\0' || rest.front() == '\x04') refuse(file, "it is not text");
    if (!rest.starts_with("\r\n")) text += rest.front() == '\r' ? '\n' : rest.front();
  }
  return text;
}

}  // namespace tensortap::detail
