#include "tensortap/rundir/trigger_file.h"

#include <utility>

#include "json_file.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

Json trigger_json(const TriggerEntry& entry) {
  return {{"source", entry.source},
          {"reason", entry.reason},
          {"step", or_null(entry.step)},
          {"first_step", or_null(entry.first_step)},
          {"last_step", or_null(entry.last_step)},
          {"note", entry.note},
          {"count", entry.count},
          {"ns_since_epoch", entry.ns_since_epoch},
          {"seqs", entry.kept ? Json::array({entry.kept->first, entry.kept->last}) : Json()}};
}

TriggerEntry entry_from(const Json& json) {
  TriggerEntry entry;
  json.at("source").get_to(entry.source);
  json.at("reason").get_to(entry.reason);
  entry.step = optional_member<std::int64_t>(json, "step");
  entry.first_step = optional_member<std::int64_t>(json, "first_step");
  entry.last_step = optional_member<std::int64_t>(json, "last_step");
  json.at("note").get_to(entry.note);
  json.at("count").get_to(entry.count);
  json.at("ns_since_epoch").get_to(entry.ns_since_epoch);
  if (const Json& seqs = json.at("seqs"); !seqs.is_null()) {
    entry.kept = SeqRange{seqs.at(0).get<std::uint64_t>(), seqs.at(1).get<std::uint64_t>()};
  }
  return entry;
}

TriggerFile triggers_from(const Json& json) {
  TriggerFile file;
  for (const Json& entry : json.at("triggers")) file.triggers.push_back(entry_from(entry));
  json.at("calls_seen").get_to(file.calls_seen);
  json.at("alerts_seen").get_to(file.alerts_seen);
  json.at("last_request").get_to(file.last_request);
  return file;
}

}  // namespace

TriggerFile read_trigger_file(const std::filesystem::path& attempt) {
  return read_json_file(attempt / files::triggers, triggers_from).value_or(TriggerFile());
}

void write_trigger_file(const std::filesystem::path& attempt, const TriggerFile& file) {
  Json triggers = Json::array();
  for (const TriggerEntry& entry : file.triggers) triggers.push_back(trigger_json(entry));
  const Json json = {{"triggers", std::move(triggers)},
                     {"calls_seen", file.calls_seen},
                     {"alerts_seen", file.alerts_seen},
                     {"last_request", file.last_request}};
  replace_file(attempt / files::triggers, json_text(json, 1) + "\n");
}

}  // namespace tensortap::detail
