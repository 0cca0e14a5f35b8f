#pragma once

#include "analysis/nonfinite_search.h"
#include "tensortap/diagnose.h"

namespace tensortap::detail {

/// Fills in the first non-finite tensor, where it arose, its likely cause and what fed it.
void explain(const Reader& reader, Failure& failure, const DamageVisitor& on_damage,
             Diagnosis& diagnosis);

}  // namespace tensortap::detail
