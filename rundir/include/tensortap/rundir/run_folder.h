#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

// A run has a folder rank-<r>/attempt-<a>/ for each Recorder's part. file_names.h lists the files.
namespace tensortap::detail {

inline constexpr int format_version = 2;

struct AttemptId {
  int rank = 0;
  int attempt = 0;

  auto operator<=>(const AttemptId&) const = default;
};

std::filesystem::path rank_folder(const std::filesystem::path& run, int rank);
std::filesystem::path attempt_folder(const std::filesystem::path& run, AttemptId id);

// These three start from the attempt's folder wherever it now is, so they suit a HeldFolder's path.
std::filesystem::path rank_folder_of(const std::filesystem::path& attempt);
std::filesystem::path run_of(const std::filesystem::path& attempt);
/// The folders of the same rank's earlier attempts, oldest first.
std::vector<std::filesystem::path> attempts_before(const std::filesystem::path& attempt);

/// Sorted, as they are now. A folder that has vanished has none.
std::vector<int> list_ranks(const std::filesystem::path& run);
std::vector<AttemptId> list_attempts(const std::filesystem::path& run, int rank);
std::vector<AttemptId> list_attempts(const std::filesystem::path& run);

bool holds_run(const std::filesystem::path& run);

/// From the run's marker, or nothing if it has none. Throws DamageError.
std::optional<std::uint64_t> read_run_format(const std::filesystem::path& run);

/// Throws NoRunError if `run` holds none, and Error if its format is newer than this release.
void check_run(const std::filesystem::path& run);

/// Makes `run` a run of this release's format, after checking one that is there. Ranks may call it
/// at the same time.
void create_run(const std::filesystem::path& run);

}  // namespace tensortap::detail
