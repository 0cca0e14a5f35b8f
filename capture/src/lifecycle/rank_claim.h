#pragma once

#include <filesystem>

#include "tensortap/capture/host.h"
#include "tensortap/core/file.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

struct Rank {
  int rank = 0;
  int world_size = 1;
};

/// From the host, else from the variables that torchrun, SLURM or Open MPI set.
Rank find_rank(const Host& host);

/// Whether `capture.ranks` selects it.
bool records(const Settings& settings, int rank);

/// Makes `run` a run, applies `run.if_exists`, and returns the lock that keeps other Recorders
/// out of this rank. Throws Error if one is there already.
///
/// Ranks cannot wait for each other, so one of several applies `run.if_exists` to its own part.
/// A job that its launcher has restarted resumes what it began, whatever that setting says.
Fd claim_rank(const std::filesystem::path& run, Rank rank, const Settings& settings,
              const Host& host);

}  // namespace tensortap::detail
