#include "tensortap/rundir/run_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "json_file.h"
#include "numbered_entries.h"
#include "tensortap/error.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; }

fs::path attempt_in(const fs::path& rank, int attempt) {
  return rank / fmt::format("{}{}", files::attempt_prefix, attempt);
}

/// Leaves out a folder that is still being set up. attempt.json is the last part of that.
std::vector<int> list_attempt_numbers(const fs::path& rank) {
  std::vector<int> numbers = list_numbered(rank, files::attempt_prefix);
  std::erase_if(numbers, [&](int number) {
    const fs::path folder = attempt_in(rank, number);
    return !is_there(folder / files::attempt_info) && !is_there(folder / files::ledger);
  });
  return numbers;
}

bool has_model_zoo_entry(const fs::path& folder) {
  constexpr std::array<std::string_view, 4> prefixes{"events.out.c", "act_dumps", "cs_events",
                                                     "tf_events"};
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); }))
      return true;
  }
  return false;
}

/// Whether `path` is a Cerebras Model Zoo's model_dir, or the summaries or dumps in one.
bool is_of_model_zoo(const fs::path& path) {
  const bool is_events = path.filename().native().starts_with("events.out.");
  const std::array folders{is_events ? path.parent_path() : path, path / "events", path / "train",
                           path / "eval"};
  return std::ranges::any_of(folders, has_model_zoo_entry);
}

/// The format in the run's marker, or nothing if that is damaged. Throws as `check_run` does.
std::optional<std::uint64_t> checked_format(const fs::path& run) {
  const fs::path marker = run / files::marker;
  std::optional<std::uint64_t> format;
  try {
    format = read_run_format(run);
  } catch (const DamageError& error) {
    // Each segment repeats its format. But with no other sign of a run, the file may be the user's.
    if (!list_ranks(run).empty() || read_file(marker) == "") return std::nullopt;
    throw DamageError(
        fmt::format(R"({}. It should read {{"format": {}}}.)", error.what(), format_version));
  }
  if (!format && is_of_model_zoo(run)) {
    throw NoRunError(
        fmt::format("{0} holds files of the Cerebras Model Zoo, and no run. Make one of them with "
                    "`tensortap import {0} RUN`.",
                    run.string()));
  }
  if (!format) {
    throw NoRunError(fmt::format(
        "{} holds no run: {}. Give the path that the trainer passed to its Recorder.", run.string(),
        is_there(run) ? fmt::format("it has no {}", files::marker) : "it does not exist"));
  }
  if (*format > format_version) {
    throw Error(
        fmt::format("{} is a run of format {}, which is newer than this release's format {}. "
                    "Upgrade tensortap.",
                    run.string(), *format, format_version));
  }
  return format;
}

}  // namespace

fs::path rank_folder(const fs::path& run, int rank) {
  return run / fmt::format("{}{}", files::rank_prefix, rank);
}

fs::path attempt_folder(const fs::path& run, AttemptId id) {
  return attempt_in(rank_folder(run, id.rank), id.attempt);
}

fs::path rank_folder_of(const fs::path& attempt) { return attempt / ".."; }

fs::path run_of(const fs::path& attempt) { return rank_folder_of(attempt) / ".."; }

std::vector<fs::path> attempts_before(const fs::path& attempt) {
  const fs::path rank = rank_folder_of(attempt);
  std::vector<fs::path> earlier;
  for (const int number : list_attempt_numbers(rank)) {
    std::error_code vanished;
    if (fs::equivalent(attempt_in(rank, number), attempt, vanished)) return earlier;
    earlier.push_back(attempt_in(rank, number));
  }
  return {};  // it has been deleted, so those are another run's
}

std::vector<int> list_ranks(const fs::path& run) { return list_numbered(run, files::rank_prefix); }

std::vector<AttemptId> list_attempts(const fs::path& run, int rank) {
  std::vector<AttemptId> attempts;
  for (const int attempt : list_attempt_numbers(rank_folder(run, rank))) {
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

bool holds_run(const fs::path& run) { return is_there(run / files::marker); }

std::optional<std::uint64_t> read_run_format(const fs::path& run) {
  const fs::path marker = run / files::marker;
  return read_json_file(marker, [&](const Json& json) {
    if (!json.at("format").is_number_unsigned()) throw_damaged(marker, "it names no format");
    return json.at("format").get<std::uint64_t>();
  });
}

void check_run(const fs::path& run) { checked_format(run); }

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
  // An older run is about to get segments of this format, which older releases must refuse.
  if (!holds_run(run) || checked_format(run).value_or(0) < format_version) {
    write_json_durably(run / files::marker, {{"format", format_version}});
    sync_to_disk(run / "..");
  }
}

}  // namespace tensortap::detail
