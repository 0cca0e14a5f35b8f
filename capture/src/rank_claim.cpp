#include "rank_claim.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <iostream>

#include "run_eraser.h"
#include "tensortap/detail/attempt_files.h"
#include "tensortap/detail/run_folder.h"
#include "tensortap/detail/text.h"
#include "tensortap/error.h"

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

Fd lock_rank(const fs::path& run, int rank) {
  const fs::path path = rank_folder(run, rank) / "lock";
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  Fd lock = lock_file(path, 0);
  if (!lock) {
    const std::string owner = read_file(path).value_or("");
    throw Error(fmt::format(
        "rank {} of {} is being recorded by {}. Close that Recorder, or give another path.", rank,
        run.string(), owner.empty() ? "another process" : owner.substr(0, owner.find('\n'))));
  }
  const AttemptInfo self = describe_this_process();
  std::string owner = fmt::format("process {} on {}\n", self.trainer_pid, self.host);
  owner.resize(128, '\n');  // covers a longer owner before it
  overwrite_file(path, owner);
  return lock;
}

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

Fd claim_rank(const fs::path& run, Rank rank, IfExists if_exists, const Host& host) {
  create_run(run);
  Fd lock = lock_rank(run, rank.rank);
  if (if_exists == IfExists::resume) return lock;

  // Rank 0 also answers for the ranks that this job does not have.
  std::vector<AttemptId> earlier = list_attempts(run);
  std::erase_if(earlier, [&](AttemptId id) {
    return id.rank != rank.rank && (rank.rank != 0 || id.rank < rank.world_size);
  });
  if (earlier.empty()) return lock;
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
  return lock;
}

}  // namespace tensortap::detail
