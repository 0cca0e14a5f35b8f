#include <fmt/format.h>

#include <utility>
#include <vector>

#include "commands.h"
#include "json.h"
#include "tensortap/core/text.h"
#include "tensortap/sdk/survey.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

detail::Verification check(const Reader& reader) {
  std::uint64_t shown = ~std::uint64_t{0};
  detail::Verification result =
      detail::verify(reader, [&](std::uint64_t done, std::uint64_t total) {
        const std::uint64_t percent = total == 0 ? 0 : 100 * done / total;
        if (std::exchange(shown, percent) != percent)
          show_status(fmt::format("verifying {}%", percent));
      });
  show_status("");
  return result;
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
  const std::string checked =
      fmt::format("Checked {} in {}", detail::count_of(result.records, "record"),
                  detail::count_of(result.segments, "segment"));
  if (result.damage.empty()) {
    print_line(checked + ": no damage.");
  } else {
    print_line(fmt::format("{}: damage in {}. The rest is readable.", checked,
                           detail::count_of(result.damage.size(), "place")));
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
