#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "tensortap/rundir/job.h"

// launches/<n>.json: what all the ranks of one start of a job must agree on. The rank that comes
// first claims the number by creating the file, and then fills it. The others read it.
namespace tensortap::detail {

struct Launch {
  int number = 0;                ///< counts from 1
  std::optional<int> founder{};  ///< the rank that came first; unset if the file is damaged
  Job job{};
  std::optional<std::vector<int>> ranks{};          ///< capture.ranks
  bool is_restart = false;                          ///< of the job that recorded before it
  std::optional<std::int64_t> earlier_last_step{};  ///< the last training step before it
};

/// The highest number that has been claimed, or 0.
int latest_launch(const std::filesystem::path& run);

/// Whether this call was the one to claim `number`. Follow it by `write_launch` or `remove_launch`.
bool claim_launch(const std::filesystem::path& run, int number);
void write_launch(const std::filesystem::path& run, const Launch& launch);
void remove_launch(const std::filesystem::path& run, int number);

/// Waits for a file that has just been claimed to be filled. Nothing if there is no such file.
std::optional<Launch> await_launch(const std::filesystem::path& run, int number);

}  // namespace tensortap::detail
