#include "alert_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "tensortap/core/text.h"
#include "tensortap/rundir/run_folder.h"
#include "terminal.h"

namespace tensortap::cli {

constexpr std::size_t most_alerts_shown = 10;

AlertReport::AlertReport(const Reader& reader) {
  try {
    alerts_ = reader.alerts();
    const auto attempts = detail::list_attempts(reader.path());
    finding_ = std::ranges::any_of(*alerts_, [&](const Alert& alert) {
      const auto next =
          std::ranges::upper_bound(attempts, detail::AttemptId{alert.rank, alert.attempt});
      return next == attempts.end() || next->rank != alert.rank;
    });
  } catch (const DamageError& error) {
    note(fmt::format("cannot show the alerts: {}", error.what()));
    finding_ = true;
  }
}

Json AlertReport::json() const {
  if (!alerts_) return {};
  std::vector<Json> elements;
  elements.reserve(alerts_->size());
  for (const Alert& alert : *alerts_) {
    elements.push_back(Json::object({{"type", alert.type},
                                     {"name", alert.name},
                                     {"mode", alert.mode},
                                     {"step", alert.step},
                                     {"call", alert.call},
                                     {"rank", alert.rank},
                                     {"attempt", alert.attempt},
                                     {"ns_since_epoch", alert.ns_since_epoch},
                                     {"message", alert.message},
                                     {"names", alert.names},
                                     {"last_step", alert.last_step}}));
  }
  return Json::array(elements);
}

void AlertReport::print(std::string_view run) const {
  if (!alerts_ || alerts_->empty()) return;
  Table table("<>>><");
  table.add({"ALERT", "STEP", "RANK", "ATTEMPT", "WHAT"});
  const std::size_t shown = std::min(alerts_->size(), most_alerts_shown);
  for (const Alert& alert : std::span(*alerts_).last(shown)) {
    const std::string others =
        alert.names > 1 ? fmt::format(", then {}", detail::count_of(alert.names - 1, "more name"))
                        : "";
    table.add({alert.type, std::to_string(alert.step), std::to_string(alert.rank),
               std::to_string(alert.attempt), alert.message + others});
  }
  print_line();
  table.print();
  if (shown < alerts_->size()) {
    print_line(fmt::format("and {} before those, which --json lists", alerts_->size() - shown));
  }
  print_line(fmt::format("For the cause: tensortap diagnose {}", shell_word(run)));
}

}  // namespace tensortap::cli
