#pragma once

#include "tensortap/capture/host.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/job.h"

// What torchrun, SLURM and MPI tell a process about itself.
namespace tensortap::detail {

struct Rank {
  int rank = 0;
  int world_size = 1;  ///< a guess where `job.size` is unknown
  Job job{};
};

/// The rank and the size come from the host, if it has them.
Rank find_rank(const Host& host);

/// Whether two processes that live at the same time cannot be ranks of one job.
bool are_different_jobs(const Job& one, const Job& other);

/// Whether this process belongs to a launcher's restart of the job that recorded `earlier`.
bool is_restart_of(const AttemptInfo& earlier, const Job& job);

}  // namespace tensortap::detail
