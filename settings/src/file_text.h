#pragma once

#include <filesystem>
#include <string>

namespace tensortap::detail {

/// A settings file as UTF-8 with LF line ends and no byte-order mark, however it was saved.
/// Throws BadValueError if it cannot be read, is oversized or is not text.
std::string read_settings_text(const std::filesystem::path& file);

}  // namespace tensortap::detail
