#pragma once

#include <filesystem>
#include <span>

#include "tensortap/rundir/run_folder.h"

namespace tensortap::detail {

/// Removes what tensortap wrote for `attempts`, and no other file. If one of them is live, it
/// throws Error and removes nothing. The caller holds the lock of `own_rank`.
void erase_attempts(const std::filesystem::path& run, std::span<const AttemptId> attempts,
                    int own_rank);

}  // namespace tensortap::detail
