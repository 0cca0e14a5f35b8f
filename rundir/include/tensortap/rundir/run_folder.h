#pragma once

#include <filesystem>
#include <vector>

// Where things lie in a run:
//
//   tensortap.json                     the format's version
//   params.yaml                        the latest attempt's settings
//   available_tensor_names.txt
//   rank-<r>/attempt-<a>/              one Recorder's part: see attempt_files.h
//   rank-<r>/attempt-<a>/<series>-<n>.h5
namespace tensortap::detail {

inline constexpr int format_version = 1;

struct AttemptId {
  int rank = 0;
  int attempt = 0;

  auto operator<=>(const AttemptId&) const = default;
};

std::filesystem::path rank_folder(const std::filesystem::path& run, int rank);
std::filesystem::path attempt_folder(const std::filesystem::path& run, AttemptId id);

/// Sorted, as they are now. A folder that has vanished has none.
std::vector<int> list_ranks(const std::filesystem::path& run);
std::vector<AttemptId> list_attempts(const std::filesystem::path& run, int rank);
std::vector<AttemptId> list_attempts(const std::filesystem::path& run);

bool holds_run(const std::filesystem::path& run);

/// Throws NoRunError if `run` holds none, and Error if its format is newer than this release.
void check_run(const std::filesystem::path& run);

/// Makes `run` a run unless it is one, which it checks. Ranks may call it at the same time.
void create_run(const std::filesystem::path& run);

}  // namespace tensortap::detail
