#include "json_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

constexpr int deepest_json = 100;

bool nests_within(const nlohmann::json& json, int levels) {
  if (!json.is_structured()) return true;
  return levels > 0 && std::all_of(json.begin(), json.end(), [&](const nlohmann::json& member) {
           return nests_within(member, levels - 1);
         });
}

}  // namespace

Json parse_json(std::string_view text) {
  // Only the unordered type is built and destroyed without recursion, so it goes first.
  if (!nests_within(nlohmann::json::parse(text), deepest_json)) {
    throw Json::other_error::create(
        501, fmt::format("it is nested more than {} levels deep", deepest_json), nullptr);
  }
  return Json::parse(text);
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void throw_damaged(const std::filesystem::path& path, std::string_view cause) {
  if (cause.starts_with("[json.exception")) cause.remove_prefix(cause.find("] ") + 2);
  throw DamageError(
      fmt::format("{} is damaged: {}", path.string(), printable(cause.substr(0, 200))));
}

void write_json_durably(const std::filesystem::path& path, const Json& json) {
  replace_file(path, json_text(json, 2) + "\n");
  sync_to_disk(path);
  sync_to_disk(path.parent_path());
}

void sync_to_disk(const std::filesystem::path& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // Other failures mean a file system that cannot sync, which must not stop the recording.
  if (file && ::fsync(file.get()) != 0 && (errno == EIO || errno == ENOSPC || errno == EDQUOT)) {
    throw_file_error("write", path);
  }
}

}  // namespace tensortap::detail
