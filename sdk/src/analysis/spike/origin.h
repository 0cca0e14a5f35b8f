#pragma once

#include "analysis/spike/changes.h"

namespace tensortap::detail {

/// Fills in what changed, where that began, and which samples are to blame.
void explain_changes(StepReader& steps, const Changes& changes, Diagnosis& diagnosis);

}  // namespace tensortap::detail
