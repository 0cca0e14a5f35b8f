#pragma once

#include <vector>

#include "analysis/step_reader.h"
#include "tensortap/diagnose.h"

namespace tensortap::detail {

/// The few names that grew most in the steps before the culprit's, the steepest of each family
/// first. Loads two tensors at most of a name that has no statistics.
std::vector<Diagnosis::Drift> find_drift(const Reader& reader, const StepTensor& culprit,
                                         const DamageVisitor& on_damage);

}  // namespace tensortap::detail
