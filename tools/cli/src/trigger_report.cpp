#include "trigger_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "report.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

constexpr std::size_t most_triggers_shown = 10;

}  // namespace

Json triggers_json(const Reader& reader) {
  std::vector<Json> elements;
  for (const Trigger& trigger : reader.triggers()) {
    elements.push_back(Json::object({{"source", trigger.source},
                                     {"reason", trigger.reason},
                                     {"step", trigger.step},
                                     {"first_step", trigger.first_step},
                                     {"last_step", trigger.last_step},
                                     {"note", trigger.note},
                                     {"count", trigger.count},
                                     {"ns_since_epoch", trigger.ns_since_epoch},
                                     {"rank", trigger.rank},
                                     {"attempt", trigger.attempt}}));
  }
  return Json::array(elements);
}

void print_triggers(const Reader& reader) {
  const auto triggers = reader.triggers();
  if (triggers.empty()) return;
  Table table("<>>><");
  table.add({"TRIGGER", "RANK", "STEP", "KEPT STEPS", "REASON"});
  const std::size_t shown = std::min(triggers.size(), most_triggers_shown);
  for (const Trigger& trigger : std::span(triggers).first(shown)) {
    table.add(
        {trigger.source + (trigger.count > 1 ? fmt::format(" ({} times)", trigger.count) : ""),
         std::to_string(trigger.rank), trigger.step ? std::to_string(*trigger.step) : "-",
         trigger.first_step && trigger.last_step
             ? format_steps(*trigger.first_step, *trigger.last_step)
             : "none",
         trigger.reason + (trigger.note.empty() ? "" : " (" + trigger.note + ")")});
  }
  print_line();
  table.print();
  if (shown < triggers.size()) {
    print_line(fmt::format("and {} more, which --json lists", triggers.size() - shown));
  }
}

}  // namespace tensortap::cli
