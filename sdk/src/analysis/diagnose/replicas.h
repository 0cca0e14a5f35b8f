#pragma once

#include <optional>
#include <span>

#include "analysis/step_reader.h"
#include "tensortap/diagnose.h"

namespace tensortap::detail {

/// The first parameter on which `ranks` disagree: by a single bit if it has fingerprints, and else
/// by its statistics. Replicas that have parted stay apart, so it looks at the end and then
/// bisects.
std::optional<Diagnosis::ReplicaMismatch> find_replica_mismatch(StepReader& steps,
                                                                std::span<const int> ranks,
                                                                const Query& query);

std::string mismatch_text(const Diagnosis::ReplicaMismatch& mismatch);

}  // namespace tensortap::detail
