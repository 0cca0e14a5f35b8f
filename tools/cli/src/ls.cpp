#include <fmt/format.h>

#include <vector>

#include "commands.h"
#include "json.h"
#include "not_found.h"
#include "report.h"
#include "tensortap/core/text.h"
#include "tensortap/sdk/survey.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

void print_json(const std::vector<detail::NameSummary>& summaries) {
  std::vector<Json> rows;
  rows.reserve(summaries.size());
  for (const auto& summary : summaries) {
    rows.push_back(
        Json::object({{"name", summary.name},
                      {"kind", to_string(summary.kind)},
                      {"dtype", summary.described ? Json(to_string(summary.dtype)) : Json()},
                      {"shape", summary.described ? Json::array_of(summary.shape) : Json()},
                      {"records", summary.records},
                      {"first_step", summary.first_step},
                      {"last_step", summary.last_step}}));
  }
  print_line(Json::array(rows).text());
}

void print_table(const std::vector<detail::NameSummary>& summaries) {
  Table table("<<<<><");
  table.add({"NAME", "KIND", "DTYPE", "SHAPE", "RECORDS", "STEPS"});
  for (const auto& summary : summaries) {
    table.add({summary.name, std::string(to_string(summary.kind)),
               std::string(summary.described ? to_string(summary.dtype) : "?"),
               summary.described ? detail::format_shape(summary.shape) : "?",
               std::to_string(summary.records),
               format_steps(summary.first_step, summary.last_step)});
  }
  table.print();
}

}  // namespace

Exit ls(const Options& options) {
  const Reader reader(options.run);
  const auto summaries = detail::summarise(reader, options.pattern, options.query);
  if (options.json) {
    print_json(summaries);
  } else if (!summaries.empty()) {
    print_table(summaries);
  }
  if (!summaries.empty()) return Exit::done;

  const std::string filters = describe_filters(options.query);
  if (options.pattern == "*" && filters.empty()) {
    note("the run has no records.");
    return Exit::done;
  }
  note(fmt::format("no name matches '{}'{}. {}", options.pattern, filters,
                   suggest_names(reader, options.pattern)));
  return Exit::finding;
}

}  // namespace tensortap::cli
