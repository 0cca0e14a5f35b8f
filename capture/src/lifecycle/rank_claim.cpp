#include "lifecycle/rank_claim.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <iostream>
#include <sstream>

#include "lifecycle/run_eraser.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/run_folder.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

std::optional<int> count_from_environment(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): at set-up only
  if (value == nullptr || *value == '\0') return std::nullopt;
  const std::string_view text(value);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw BadValueError(fmt::format("{} is '{}' in the environment. Unset it, or give a number.",
                                    variable, printable(text)));
  }
  // Launchers use -1 for "not distributed".
  return number >= 0 ? std::optional(number) : std::nullopt;
}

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

/// What a launcher keeps the same when it restarts a job, or empty text.
std::string job_id() {
  std::string id;
  for (const char* variable : {"SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"}) {
    const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): at set-up only
    if (value != nullptr) id += fmt::format("{}={:.100} ", variable, printable(value));
  }
  return id;
}

bool is_restart() {
  return count_from_environment("TORCHELASTIC_RESTART_COUNT") > 0 ||
         count_from_environment("SLURM_RESTART_COUNT") > 0;
}

/// A rank's lock file has a line for its owner, and one for the last job that was let in.
class RankLock {
 public:
  RankLock(const fs::path& run, int rank) : path_(rank_folder(run, rank) / "lock") {
    std::error_code error;
    fs::create_directories(path_.parent_path(), error);
    lock_ = lock_file(path_, 0);
    std::istringstream lines(read_file(path_).value_or(""));
    std::string owner;
    std::getline(std::getline(lines, owner), last_job_);
    if (!lock_) {
      throw Error(fmt::format(
          "rank {} of {} is being recorded by {}. Close that Recorder, or give another path.", rank,
          run.string(), owner.empty() ? "another process" : owner));
    }
    sign(last_job_);
  }

  [[nodiscard]] bool was_this_job() const { return !last_job_.empty() && last_job_ == job_id(); }

  Fd let_in() {
    sign(job_id());
    return std::move(lock_);
  }

 private:
  void sign(std::string_view job) const {
    const AttemptInfo self = describe_this_process();
    std::string text = fmt::format("process {} on {}\n{}\n", self.trainer_pid, self.host, job);
    text.resize(512, '\n');  // covers a longer one before it
    overwrite_file(path_, text);
  }

  fs::path path_;
  Fd lock_;
  std::string last_job_;
};

}  // namespace

Rank find_rank(const Host& host) {
  constexpr std::array<std::array<const char*, 2>, 3> launchers{{
      {"RANK", "WORLD_SIZE"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
  }};
  std::optional<int> rank = host.rank;
  std::optional<int> world_size = host.world_size;
  for (const auto& [rank_variable, size_variable] : launchers) {
    if (rank) break;
    rank = count_from_environment(rank_variable);
    if (rank) world_size = count_from_environment(size_variable);
  }
  return {.rank = rank.value_or(0),
          .world_size = std::max(world_size.value_or(1), std::min(rank.value_or(0), 1 << 30) + 1)};
}

bool records(const Settings& settings, int rank) {
  return !settings.capture_ranks || std::ranges::binary_search(*settings.capture_ranks, rank);
}

Fd claim_rank(const fs::path& run, Rank rank, const Settings& settings, const Host& host) {
  create_run(run);
  RankLock lock(run, rank.rank);
  const IfExists if_exists = settings.run_if_exists;
  if (if_exists == IfExists::resume || (lock.was_this_job() && is_restart())) return lock.let_in();

  // The lowest rank that records also answers for those that do not, or that this job lacks.
  const bool lowest = rank.rank == (settings.capture_ranks ? settings.capture_ranks->front() : 0);
  std::vector<AttemptId> earlier = list_attempts(run);
  std::erase_if(earlier, [&](AttemptId id) {
    const bool has_a_recorder = id.rank < rank.world_size && records(settings, id.rank);
    return id.rank != rank.rank && (!lowest || has_a_recorder);
  });
  if (earlier.empty()) return lock.let_in();
  if (if_exists == IfExists::error) {
    throw Error(fmt::format(
        "{} already holds a run and run.if_exists is error. Set it to resume or overwrite, or give "
        "another path.",
        run.string()));
  }
  if (if_exists == IfExists::ask && !user_agrees_to_overwrite(run, host)) {
    throw Error(fmt::format(
        "{} already holds a run, which was left as it is. Set run.if_exists to resume to add to "
        "it, or give another path.",
        run.string()));
  }
  erase_attempts(run, earlier, rank.rank);
  return lock.let_in();
}

}  // namespace tensortap::detail
