#include "tensortap/rundir/run_folder.h"

#include <dirent.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <memory>
#include <nlohmann/json.hpp>

#include "tensortap/core/file.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view marker_name = "tensortap.json";

/// The numbers n of the entries of `folder` that are named exactly `<prefix><n>`.
std::vector<int> list_numbered(const fs::path& folder, std::string_view prefix) {
  std::vector<int> numbers;
  // Not directory_iterator, which ends the process when it cannot allocate.
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), &::closedir);
  if (!stream) {
    if (errno != ENOENT && errno != ENOTDIR) throw_file_error("list", folder);
    return numbers;
  }
  const auto next_entry = [&] {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr && errno != 0 && errno != ENOENT) throw_file_error("list", folder);
    return entry;
  };
  while (const dirent* entry = next_entry()) {
    const std::string name = entry->d_name;
    if (!name.starts_with(prefix)) continue;
    int number = -1;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (number >= 0 && name.substr(prefix.size()) == std::to_string(number)) {
      numbers.push_back(number);
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

fs::path rank_folder(const fs::path& run, int rank) { return run / fmt::format("rank-{}", rank); }

fs::path attempt_folder(const fs::path& run, AttemptId id) {
  return rank_folder(run, id.rank) / fmt::format("attempt-{}", id.attempt);
}

std::vector<int> list_ranks(const fs::path& run) { return list_numbered(run, "rank-"); }

std::vector<AttemptId> list_attempts(const fs::path& run, int rank) {
  std::vector<AttemptId> attempts;
  for (const int attempt : list_numbered(rank_folder(run, rank), "attempt-")) {
    attempts.push_back({.rank = rank, .attempt = attempt});
  }
  return attempts;
}

std::vector<AttemptId> list_attempts(const fs::path& run) {
  std::vector<AttemptId> attempts;
  for (const int rank : list_ranks(run)) {
    std::ranges::copy(list_attempts(run, rank), std::back_inserter(attempts));
  }
  return attempts;
}

bool holds_run(const fs::path& run) { return ::access((run / marker_name).c_str(), F_OK) == 0; }

void check_run(const fs::path& run) {
  const auto text = read_file(run / marker_name);
  if (!text) {
    const bool exists = ::access(run.c_str(), F_OK) == 0;
    throw NoRunError(fmt::format(
        "{} holds no run: {}. Give the path that the trainer passed to its Recorder.", run.string(),
        exists ? fmt::format("it has no {}", marker_name) : "it does not exist"));
  }
  const auto marker = nlohmann::json::parse(*text, nullptr, false);
  if (!marker.contains("format") || !marker["format"].is_number_unsigned()) {
    throw DamageError(fmt::format(R"({} is damaged. It should read {{"format": {}}}.)",
                                  (run / marker_name).string(), format_version));
  }
  if (marker["format"] > format_version) {
    throw Error(
        fmt::format("{} is a run of format {}, which is newer than this release's format {}. "
                    "Upgrade tensortap.",
                    run.string(), marker["format"].dump(), format_version));
  }
}

void create_run(const fs::path& run) {
  if (run.empty()) throw BadValueError("the run's path is empty. Give a folder, such as runs/exp.");
  std::error_code error;
  fs::create_directories(run, error);
  if (!error && ::access(run.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error) {
    throw Error(fmt::format("cannot write a run to {}: {}. Give a folder that you can write to.",
                            run.string(), error.message()));
  }
  if (!holds_run(run)) {
    replace_file(run / marker_name, fmt::format("{{\"format\": {}}}\n", format_version));
  }
  check_run(run);
}

}  // namespace tensortap::detail
