#pragma once

#include <filesystem>

#include "lifecycle/launcher.h"
#include "tensortap/rundir/launch_file.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

/// The launch that this process is a rank of. The ranks cannot wait for each other, so the first to
/// come describes it in the run, and the others take its word. Throws Error if another job is
/// recording the run.
Launch join_launch(const std::filesystem::path& run, const Rank& rank, const Settings& settings);

}  // namespace tensortap::detail
