#pragma once

#include "analysis/spike/changes.h"

// Both fill in `samples` and `tokens`, from statistics by sample and from whole tensors. The batch
// is the first dimension, and the tokens are the second of three.
namespace tensortap::detail {

/// Those that stand out from the rest of their batch, in the step and call where `sign` began.
/// Without the records for that, a note says what to capture.
void blame_samples(StepReader& steps, const Changes& changes, const Clue& sign,
                   Diagnosis& diagnosis);

/// Those that hold the non-finite values of `culprit`, unless all do.
void blame_nonfinite_samples(StepReader& steps, const StepTensors& tensors,
                             const StepTensor& culprit, Diagnosis& diagnosis);

}  // namespace tensortap::detail
