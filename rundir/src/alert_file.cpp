#include "tensortap/rundir/alert_file.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tensortap/core/file.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {

namespace {
using Json = nlohmann::ordered_json;
}

AlertFile read_alert_file(const std::filesystem::path& attempt) {
  const std::filesystem::path path = attempt / "alerts.json";
  const auto text = read_file(path);
  if (!text) return {};
  try {
    const Json json = Json::parse(*text);
    AlertFile file;
    json.at("position").get_to(file.position);
    for (const Json& entry : json.at("alerts")) {
      file.alerts.push_back({.type = entry.at("type"),
                             .name = entry.at("name"),
                             .mode = entry.at("mode"),
                             .step = entry.at("step"),
                             .call = entry.at("call"),
                             .ns_since_epoch = entry.at("ns_since_epoch"),
                             .message = entry.at("message"),
                             .names = entry.at("names"),
                             .last_step = entry.at("last_step")});
    }
    return file;
  } catch (const Json::exception& error) {
    throw DamageError(fmt::format("{} is damaged: {}", path.string(), printable(error.what())));
  }
}

void write_alert_file(const std::filesystem::path& attempt, const AlertFile& file) {
  std::string text = fmt::format(R"({{"position": {}, "alerts": [)", file.position);
  for (const Alert& alert : file.alerts) {
    const Json entry = {{"type", alert.type},          {"name", alert.name},
                        {"mode", alert.mode},          {"step", alert.step},
                        {"call", alert.call},          {"ns_since_epoch", alert.ns_since_epoch},
                        {"message", alert.message},    {"names", alert.names},
                        {"last_step", alert.last_step}};
    text += text.ends_with('[') ? "\n" : ",\n";
    text += entry.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  replace_file(attempt / "alerts.json", text + "\n]}\n");
}

}  // namespace tensortap::detail
