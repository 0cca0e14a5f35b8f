#include <fmt/format.h>

#include <filesystem>
#include <string_view>
#include <vector>

#include "strict_readers.h"
#include "tensortap/error.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/file_names.h"
#include "tensortap/rundir/trigger_file.h"

namespace tensortap::detail {

std::vector<DamagedFile> find_damaged_files(const std::filesystem::path& run) {
  std::vector<DamagedFile> damaged;
  const auto check = [&](const std::filesystem::path& folder, std::string_view name, auto load) {
    try {
      load(folder);
    } catch (const DamageError& error) {
      damaged.push_back({folder / name, error.what()});
    } catch (const Error& error) {
      damaged.push_back({folder / name, fmt::format("{} is unreadable: {}",
                                                    (folder / name).string(), error.what())});
    }
  };
  const auto require = [&](const std::filesystem::path& folder, std::string_view name, auto load) {
    check(folder, name, [&](const std::filesystem::path& place) {
      if (!load(place)) throw DamageError(fmt::format("{} is missing", (place / name).string()));
    });
  };
  require(run, files::marker, read_run_format);
  for (const AttemptId id : list_attempts(run)) {
    const std::filesystem::path attempt = attempt_folder(run, id);
    require(attempt, files::attempt_info, load_attempt_info);
    require(attempt, files::status, load_status);
    check(attempt, files::meta, load_meta);
    check(attempt, files::gaps, load_gaps);
    check(attempt, files::alerts, load_alerts);
    check(attempt, files::triggers, read_trigger_file);
  }
  return damaged;
}

}  // namespace tensortap::detail
