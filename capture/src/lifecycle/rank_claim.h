#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "lifecycle/launcher.h"
#include "tensortap/capture/host.h"
#include "tensortap/core/file.h"
#include "tensortap/rundir/held_folder.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

/// Whether `capture.ranks` selects it.
bool records(const Settings& settings, int rank);

/// A process's place in a run. It lasts through all the attempts of one Recorder.
struct RankClaim {
  HeldFolder run;
  Fd lock;  ///< keeps other Recorders out of this rank
  int launch = 0;
  /// The last training step of earlier launches, the same on every rank of this one.
  std::optional<std::int64_t> earlier_last_step;
};

/// Makes `run` a run, and applies `run.if_exists`. Throws Error if another Recorder has this rank,
/// or another job has the run.
///
/// Ranks cannot wait for each other, so one of several applies `run.if_exists` to its own part.
/// A job that its launcher has restarted resumes what it began, whatever that setting says.
RankClaim claim_rank(const std::filesystem::path& run, const Rank& rank, const Settings& settings,
                     const Host& host);

}  // namespace tensortap::detail
