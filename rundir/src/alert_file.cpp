#include "tensortap/rundir/alert_file.h"

#include <fmt/format.h>

#include <optional>
#include <string>

#include "json_file.h"
#include "strict_readers.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {

std::optional<AlertFile> load_alerts(const std::filesystem::path& attempt) {
  return read_json_file(attempt / files::alerts, [](const Json& json) {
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
  });
}

AlertFile read_alert_file(const std::filesystem::path& attempt) {
  return unless_damaged(load_alerts, attempt).value_or(AlertFile());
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
    text += json_text(entry);
  }
  replace_file(attempt / files::alerts, text + "\n]}\n");
}

}  // namespace tensortap::detail
