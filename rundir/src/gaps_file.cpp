#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "json_file.h"
#include "strict_readers.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {

void write_gaps(const std::filesystem::path& attempt, const std::vector<Gap>& gaps) {
  std::string text = "[";
  for (const Gap& gap : gaps) {
    text += text.size() == 1 ? "\n" : ",\n";
    text += json_text({{"name", gap.name},
                       {"kind", to_string(gap.kind)},
                       {"mode", gap.mode},
                       {"first_step", gap.first_step},
                       {"last_step", gap.last_step},
                       {"count", gap.count},
                       {"reason", gap.reason}});
  }
  replace_file(attempt / files::gaps, text + "\n]\n");
}

std::optional<std::vector<Gap>> load_gaps(const std::filesystem::path& attempt) {
  return read_json_file(attempt / files::gaps, [](const Json& json) {
    std::vector<Gap> gaps;
    for (const Json& entry : json.get_ref<const Json::array_t&>()) {
      gaps.push_back(
          {.name = entry.at("name"),
           .kind = parse_kind(entry.at("kind").get<std::string>()).value_or(Kind::tensor),
           .mode = entry.at("mode"),
           .first_step = entry.at("first_step"),
           .last_step = entry.at("last_step"),
           .count = entry.at("count"),
           .reason = entry.at("reason")});
    }
    return gaps;
  });
}

std::vector<Gap> read_gaps(const std::filesystem::path& run, AttemptId id) {
  auto gaps = unless_damaged(load_gaps, attempt_folder(run, id)).value_or(std::vector<Gap>());
  for (Gap& gap : gaps) {
    gap.rank = id.rank;
    gap.attempt = id.attempt;
  }
  return gaps;
}

}  // namespace tensortap::detail
