#pragma once

#include <optional>
#include <span>

#include "analysis/step_entries.h"
#include "tensortap/diagnose.h"

namespace tensortap::detail {

/// The first parameter on which `ranks` disagree, judged by its statistics. Replicas that have
/// parted stay apart, so it looks at the end and then bisects: it reads only a few steps.
std::optional<Diagnosis::ReplicaMismatch> find_replica_mismatch(const Reader& reader,
                                                                std::span<const int> ranks,
                                                                const Query& query,
                                                                const DamageVisitor& on_damage);

std::string mismatch_text(const Diagnosis::ReplicaMismatch& mismatch);

}  // namespace tensortap::detail
