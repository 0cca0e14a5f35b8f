#pragma once

#include "analysis/nonfinite/nonfinite_search.h"
#include "tensortap/diagnose.h"

namespace tensortap::detail {

/// Fills in the first non-finite tensor, where it arose, its likely cause and what fed it.
void explain_nonfinite(StepReader& steps, Failure& failure, Diagnosis& diagnosis);

}  // namespace tensortap::detail
