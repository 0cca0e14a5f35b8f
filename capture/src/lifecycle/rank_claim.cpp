#include "lifecycle/rank_claim.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <iostream>
#include <string>
#include <system_error>
#include <vector>

#include "lifecycle/launch.h"
#include "lifecycle/run_eraser.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/file_names.h"
#include "tensortap/rundir/run_folder.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> ask_at_terminal(std::string_view question) {
  if (::isatty(STDIN_FILENO) == 0) return std::nullopt;
  std::cerr << question << std::flush;
  std::string answer;
  return std::getline(std::cin, answer) ? std::optional(answer) : std::nullopt;
}

bool user_agrees_to_overwrite(const fs::path& run, const Host& host) {
  const std::string question =
      fmt::format("{} already holds a run. Overwrite it? [y/n] ", printable(run.string()));
  while (true) {
    auto answer = host.ask ? host.ask(question) : ask_at_terminal(question);
    if (!answer) {
      throw Error(fmt::format(
          "{} already holds a run and run.if_exists is ask, but there is no terminal to ask at. "
          "Set run.if_exists to resume or overwrite, or give another path.",
          run.string()));
    }
    std::erase_if(*answer, [](unsigned char letter) { return std::isspace(letter) != 0; });
    for (char& letter : *answer) {
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    if (answer == "y" || answer == "yes") return true;
    if (answer == "n" || answer == "no") return false;
  }
}

/// The lock's file names its owner, for whoever is refused.
Fd lock_rank(const fs::path& run, int rank) {
  const fs::path path = rank_folder(run, rank) / files::lock;
  std::error_code shown_by_locking;
  fs::create_directories(path.parent_path(), shown_by_locking);
  Fd lock = lock_file(path, 0);
  if (!lock) {
    const std::string text = read_file(path).value_or("");
    const std::string owner = printable(text.substr(0, text.find('\n')));
    throw Error(fmt::format(
        "rank {} of {} is being recorded by {}. Close that Recorder, or give another path.", rank,
        run.string(), owner.empty() ? "another process" : owner));
  }
  const AttemptInfo self = describe_this_process();
  overwrite_file(path, fmt::format("process {} on {}\n", self.trainer_pid, self.host));
  return lock;
}

/// Whether a restart finds this rank's part of the run as its own job left it.
bool resumes_own_work(const fs::path& run, const Rank& rank, const Launch& launch) {
  const std::vector<AttemptId> attempts = list_attempts(run, rank.rank);
  if (attempts.empty()) return launch.is_restart;
  const AttemptInfo latest = read_attempt_info(attempt_folder(run, attempts.back()));
  const bool job_unknown = latest.launch == 0;
  return is_restart_of(latest, rank.job) ||
         (launch.is_restart && (job_unknown || latest.job.id == rank.job.id));
}

/// Applies a `run.if_exists` other than `resume`.
void clear_the_way(const fs::path& run, const Rank& rank, int launch, const Settings& settings,
                   const Host& host) {
  // The lowest rank that records also answers for those that do not, or that this job lacks.
  const bool lowest = rank.rank == (settings.capture_ranks ? settings.capture_ranks->front() : 0);
  std::vector<AttemptId> earlier = lowest ? list_attempts(run) : list_attempts(run, rank.rank);
  std::erase_if(earlier, [&](AttemptId id) {
    return id.rank != rank.rank && id.rank < rank.world_size && records(settings, id.rank);
  });
  if (earlier.empty()) return;
  if (settings.run_if_exists == IfExists::error) {
    throw Error(fmt::format(
        "{} already holds a run and run.if_exists is error. Set it to resume or overwrite, or give "
        "another path.",
        run.string()));
  }
  if (settings.run_if_exists == IfExists::ask && !user_agrees_to_overwrite(run, host)) {
    throw Error(fmt::format(
        "{} already holds a run, which was left as it is. Set run.if_exists to resume to add to "
        "it, or give another path.",
        run.string()));
  }
  erase_attempts(run, earlier, rank.rank);
  for (int older = launch - 1; lowest && older > 0; --older) remove_launch(run, older);
}

}  // namespace

bool records(const Settings& settings, int rank) {
  return !settings.capture_ranks || std::ranges::binary_search(*settings.capture_ranks, rank);
}

RankClaim claim_rank(const fs::path& run, const Rank& rank, const Settings& settings,
                     const Host& host) {
  create_run(run);
  RankClaim claim;
  claim.run = HeldFolder(run);
  // A rank that is refused must not leave a folder in another job's run.
  const bool is_new = list_attempts(run, rank.rank).empty();
  if (!is_new) claim.lock = lock_rank(run, rank.rank);
  const Launch launch = join_launch(run, rank, settings);
  if (is_new) claim.lock = lock_rank(run, rank.rank);

  claim.launch = launch.number;
  if (settings.run_if_exists == IfExists::resume || resumes_own_work(run, rank, launch)) {
    claim.earlier_last_step = launch.earlier_last_step;
  } else {
    clear_the_way(run, rank, launch.number, settings, host);
  }
  return claim;
}

}  // namespace tensortap::detail
