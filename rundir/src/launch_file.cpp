#include "tensortap/rundir/launch_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "job_json.h"
#include "json_file.h"
#include "numbered_entries.h"
#include "tensortap/core/clock.h"
#include "tensortap/error.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

/// What a claimed file holds until it is filled, so that nobody waits long for a damaged one.
constexpr std::string_view launch_placeholder = "null\n";
constexpr std::chrono::seconds time_to_fill{30};
constexpr std::chrono::seconds time_to_claim{1};

fs::path launch_path(const fs::path& run, int number) {
  return run / files::launches / fmt::format("{}.json", number);
}

Launch launch_from(const Json& json) {
  return {.founder = json.at("founder").get<int>(),
          .job = job_from(json.at("job")),
          .ranks = optional_member<std::vector<int>>(json, "ranks"),
          .is_restart = json.at("is_restart"),
          .earlier_last_step = optional_member<std::int64_t>(json, "earlier_last_step")};
}

}  // namespace

int latest_launch(const fs::path& run) {
  const std::vector<int> numbers = list_numbered(run / files::launches, "", ".json");
  return numbers.empty() ? 0 : numbers.back();
}

bool claim_launch(const fs::path& run, int number) {
  const fs::path path = launch_path(run, number);
  ::mkdir(path.parent_path().c_str(), 0777);  // creating the file tells what went wrong
  if (!Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))) {
    if (errno != EEXIST) throw_file_error("create", path);
    return false;
  }
  overwrite_file(path, launch_placeholder);
  return true;
}

void write_launch(const fs::path& run, const Launch& launch) {
  const Json json = {{"founder", or_null(launch.founder)},
                     {"job", job_json(launch.job)},
                     {"ranks", or_null(launch.ranks)},
                     {"is_restart", launch.is_restart},
                     {"earlier_last_step", or_null(launch.earlier_last_step)}};
  // In place, since a rename would stay unseen for a while on the other clients of NFS.
  overwrite_file(launch_path(run, launch.number), json_text(json, 2) + "\n");
}

void remove_launch(const fs::path& run, int number) { ::unlink(launch_path(run, number).c_str()); }

std::optional<Launch> await_launch(const fs::path& run, int number) {
  const fs::path path = launch_path(run, number);
  auto deadline = Clock::now() + time_to_claim;
  const auto latest_deadline = Clock::now() + time_to_fill;
  while (true) {
    if (read_file(path) == launch_placeholder) {
      deadline = std::min(Clock::now() + time_to_claim, latest_deadline);
    }
    try {
      std::optional<Launch> launch = read_json_file(path, launch_from);
      if (launch) launch->number = number;
      return launch;
    } catch (const DamageError&) {
      if (Clock::now() > deadline) return Launch{.number = number};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace tensortap::detail
