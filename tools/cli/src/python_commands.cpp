#include "python_commands.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "tensortap/core/file.h"
#include "tensortap/error.h"

namespace tensortap::cli {
namespace {

constexpr auto commands = std::to_array<PythonCommand>({
    {.name = "demo", .summary = "Train a small model with capture on, and show the result"},
    {.name = "run", .summary = "Capture an unmodified training script"},
    {.name = "replay", .summary = "Rerun a module's failing call, and name the operator"},
    {.name = "export", .summary = "Write a run as .npz, HDF5, Parquet, TensorBoard, W&B and more"},
    {.name = "serve", .summary = "Show runs in a web browser"},
    {.name = "top", .summary = "Show a run's overview in the terminal"},
    {.name = "import", .summary = "Read tensor files or a Cerebras Model Zoo folder into a run"},
});

/// Keeps a folder named tensortap in the working directory from hiding the package. Python's -P
/// does the same, but only from 3.11 on.
std::string with_safe_path(std::string_view code) {
  return fmt::format("import sys; sys.path[:] = filter(None, sys.path); {}", code);
}

std::vector<char*> as_argv(std::vector<std::string>& words) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return argv;
}

std::vector<std::string> interpreters() {
  const char* named = std::getenv("TENSORTAP_PYTHON");  // NOLINT(concurrency-mt-unsafe): one thread
  if (named != nullptr && *named != '\0') return {named};
  std::error_code unknown;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path();
  for (const char* name : {"python3", "python"}) {
    const std::string beside = folder / name;
    if (!unknown && access(beside.c_str(), X_OK) == 0) return {beside, "python3"};
  }
  return {"python3"};
}

/// Why `python` cannot run `command`, or empty if it can. Asking first gives a message of ours,
/// and keeps a package that lacks the command from handing it back for ever.
std::string obstacle(const std::string& python, const std::string& command) {
  std::vector<std::string> words{
      python, "-c",
      with_safe_path("from tensortap._commands import is_command; exit(not is_command('" + command +
                     "'))")};
  posix_spawn_file_actions_t silence;
  posix_spawn_file_actions_init(&silence);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&silence, fd, "/dev/null", O_RDWR, 0);
  }
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, python.c_str(), &silence, nullptr, as_argv(words).data(), environ);
  posix_spawn_file_actions_destroy(&silence);
  if (failure != 0) {
    return fmt::format("{} cannot be run ({})", python, std::generic_category().message(failure));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0 ? "" : python + " does not have it";
}

}  // namespace

std::span<const PythonCommand> python_commands() noexcept { return commands; }

bool is_python_command(std::string_view name) noexcept {
  return std::ranges::find(commands, name, &PythonCommand::name) != commands.end();
}

void hand_to_python(int argc, char** argv) {
  std::string obstacles;
  for (const std::string& python : interpreters()) {
    if (const std::string why = obstacle(python, argv[1]); !why.empty()) {
      obstacles += (obstacles.empty() ? "" : ", and ") + why;
      continue;
    }
    std::vector<std::string> words{
        python, "-c", with_safe_path("from tensortap.__main__ import main; sys.exit(main())")};
    words.insert(words.end(), argv + 1, argv + argc);
    execvp(python.c_str(), as_argv(words).data());
    detail::throw_file_error("run", python);
  }
  throw Error(fmt::format(
      "`{}` needs the tensortap package in Python 3.10 or later, but {}. Install the package, or "
      "set TENSORTAP_PYTHON to an interpreter that has it.",
      argv[1], obstacles));
}

}  // namespace tensortap::cli
