#pragma once

#include <filesystem>
#include <string>

#include "place.h"
#include "tensortap/config.h"

namespace tensortap::detail {

/// Parses a `.json` file as JSON and any other as YAML, and fills `lines`. YAML's scalars all stay
/// text, except null. An empty file gives null. Throws BadValueError.
Value load_settings_file(const std::filesystem::path& file, FileLines& lines);

/// Likewise for text. `lines.file` names it in messages.
Value parse_yaml_text(const std::string& text, FileLines& lines);

/// YAML in which any text that could be taken for something else is quoted.
std::string write_yaml(const Value& value);

}  // namespace tensortap::detail
