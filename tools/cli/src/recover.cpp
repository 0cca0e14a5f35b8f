#include "tensortap/writer/recover.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "commands.h"
#include "json.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

using writer::Recovery;

std::string_view result_name(Recovery::Result result) {
  switch (result) {
    case Recovery::Result::drained:
      return "drained";
    case Recovery::Result::live:
      return "live";
    case Recovery::Result::cannot_store:
      return "cannot_store";
    case Recovery::Result::no_ring:
      return "no_ring";
  }
  return "unknown";
}

void print_json(const std::vector<Recovery>& recoveries) {
  std::uint64_t recovered = 0;
  std::vector<Json> attempts;
  attempts.reserve(recoveries.size());
  for (const Recovery& recovery : recoveries) {
    recovered += recovery.records;
    attempts.push_back(Json::object({{"rank", recovery.rank},
                                     {"attempt", recovery.attempt},
                                     {"result", result_name(recovery.result)},
                                     {"records", recovery.records},
                                     {"message", recovery.message}}));
  }
  print_line(Json::object({{"recovered", recovered}, {"attempts", Json::array(attempts)}}).text());
}

void print_text(const std::vector<Recovery>& recoveries) {
  if (recoveries.empty()) print_line("Nothing to recover: the run left no ring behind.");
  for (const Recovery& recovery : recoveries) {
    print_line(
        fmt::format("Rank {}, attempt {}: {}.", recovery.rank, recovery.attempt, recovery.message));
  }
}

}  // namespace

Exit recover(const Options& options) {
  const auto recoveries = writer::recover(Reader(options.run).path());
  if (options.json) {
    print_json(recoveries);
  } else {
    print_text(recoveries);
  }
  const auto drained = [](const Recovery& each) {
    return each.result == Recovery::Result::drained;
  };
  return std::ranges::all_of(recoveries, drained) ? Exit::done : Exit::finding;
}

}  // namespace tensortap::cli
