#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "tensortap/core/file.h"

// The one way in which a run's small JSON files are read and written.
namespace tensortap::detail {

using Json = nlohmann::ordered_json;

/// Throws Json::exception, also for nesting that would overflow the stack of whoever walks it.
Json parse_json(std::string_view text);
/// Invalid UTF-8 is replaced.
std::string json_text(const Json& json, int indent = -1);

[[noreturn]] void throw_damaged(const std::filesystem::path& path, std::string_view cause);

/// What `convert` makes of `text`. Throws DamageError, which blames `path`.
template <typename Convert>
auto convert_json(const std::filesystem::path& path, std::string_view text, Convert convert) {
  try {
    return convert(parse_json(text));
  } catch (const Json::exception& error) {
    throw_damaged(path, text.empty() ? "it is empty" : error.what());
  }
}

/// The same for the file, or nothing if there is none.
template <typename Convert>
auto read_json_file(const std::filesystem::path& path, Convert convert)
    -> std::optional<std::invoke_result_t<Convert, const Json&>> {
  const std::optional<std::string> text = read_file(path);
  if (!text) return std::nullopt;
  return convert_json(path, *text, convert);
}

/// Replaces the file, and waits until it and its name would outlast a power cut.
void write_json_durably(const std::filesystem::path& path, const Json& json);
/// For a file or a folder. Throws Error if the disk has refused what was written.
void sync_to_disk(const std::filesystem::path& path);

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// Nothing if `object` lacks the key or has null for it.
template <typename T>
std::optional<T> optional_member(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  return found->template get<T>();
}

}  // namespace tensortap::detail
