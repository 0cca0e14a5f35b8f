#include "tensortap/rundir/trigger_file.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tensortap/core/file.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* trigger_file_name = "triggers.json";

Json step_json(std::optional<std::int64_t> step) { return step ? Json(*step) : Json(); }

std::optional<std::int64_t> step_from(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<std::int64_t>());
}

Json trigger_json(const TriggerEntry& entry) {
  return {{"source", entry.source},
          {"reason", entry.reason},
          {"step", step_json(entry.step)},
          {"first_step", step_json(entry.first_step)},
          {"last_step", step_json(entry.last_step)},
          {"note", entry.note},
          {"count", entry.count},
          {"ns_since_epoch", entry.ns_since_epoch},
          {"seqs", entry.kept ? Json::array({entry.kept->first, entry.kept->last}) : Json()}};
}

TriggerEntry entry_from(const Json& json) {
  TriggerEntry entry;
  json.at("source").get_to(entry.source);
  json.at("reason").get_to(entry.reason);
  entry.step = step_from(json.at("step"));
  entry.first_step = step_from(json.at("first_step"));
  entry.last_step = step_from(json.at("last_step"));
  json.at("note").get_to(entry.note);
  json.at("count").get_to(entry.count);
  json.at("ns_since_epoch").get_to(entry.ns_since_epoch);
  if (const Json& seqs = json.at("seqs"); !seqs.is_null()) {
    entry.kept = SeqRange{seqs.at(0).get<std::uint64_t>(), seqs.at(1).get<std::uint64_t>()};
  }
  return entry;
}

}  // namespace

TriggerFile read_trigger_file(const std::filesystem::path& attempt) {
  const std::filesystem::path path = attempt / trigger_file_name;
  const auto text = read_file(path);
  TriggerFile file;
  if (!text) return file;
  try {
    const Json json = Json::parse(*text);
    for (const Json& entry : json.at("triggers")) file.triggers.push_back(entry_from(entry));
    json.at("calls_seen").get_to(file.calls_seen);
    json.at("alerts_seen").get_to(file.alerts_seen);
    json.at("last_request").get_to(file.last_request);
  } catch (const Json::exception& error) {
    throw DamageError(fmt::format("{} is damaged: {}", path.string(), printable(error.what())));
  }
  return file;
}

void write_trigger_file(const std::filesystem::path& attempt, const TriggerFile& file) {
  Json triggers = Json::array();
  for (const TriggerEntry& entry : file.triggers) triggers.push_back(trigger_json(entry));
  const Json json = {{"triggers", std::move(triggers)},
                     {"calls_seen", file.calls_seen},
                     {"alerts_seen", file.alerts_seen},
                     {"last_request", file.last_request}};
  replace_file(attempt / trigger_file_name,
               json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace tensortap::detail
