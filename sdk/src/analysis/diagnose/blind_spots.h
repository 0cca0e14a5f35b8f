#pragma once

#include "analysis/nonfinite/nonfinite_search.h"
#include "tensortap/diagnose.h"

namespace tensortap::detail {

/// What the question was about.
struct Sight {
  const RankSurvey& survey;
  const StepTensors& tensors;  ///< of the step that is explained, if there is one
  const Failure* failure = nullptr;
  Query query{};  ///< the ranks, attempts and steps
  bool alerts_enabled = true;
};

/// Adds what the records cannot show to `not_captured`, and sets `complete` and `records_lost`.
void add_blind_spots(const Reader& reader, const Sight& sight, Diagnosis& diagnosis);

}  // namespace tensortap::detail
