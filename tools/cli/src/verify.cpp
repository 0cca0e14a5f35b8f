#include <fmt/format.h>

#include <vector>

#include "commands.h"
#include "json.h"
#include "tensortap/sdk/survey.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

detail::Verification check(const Reader& reader) {
  Progress progress("verifying");
  return detail::verify(reader, [&progress](std::uint64_t done, std::uint64_t total) {
    progress.update(done, total);
  });
}

void print_json(const detail::Verification& result) {
  std::vector<Json> damage;
  damage.reserve(result.damage.size());
  for (const auto& [file, what] : result.damage) {
    damage.push_back(Json::object({{"file", file.native()}, {"what", what}}));
  }
  print_line(Json::object({{"ok", result.damage.empty()},
                           {"segments", result.segments},
                           {"records", result.records},
                           {"damage", Json::array(damage)}})
                 .text());
}

void print_text(const detail::Verification& result) {
  for (const auto& [file, what] : result.damage) print_line(file.native() + ": " + what);
  const std::string checked = fmt::format("Checked {} in {}", counted(result.records, "record"),
                                          counted(result.segments, "segment"));
  if (result.damage.empty()) {
    print_line(checked + ": no damage.");
  } else {
    print_line(fmt::format("{}: damage in {}. The rest is readable.", checked,
                           counted(result.damage.size(), "place")));
  }
}

}  // namespace

Exit verify(const Options& options) {
  const auto result = check(Reader(options.run));
  if (options.json) {
    print_json(result);
  } else {
    print_text(result);
  }
  return result.damage.empty() ? Exit::done : Exit::finding;
}

}  // namespace tensortap::cli
