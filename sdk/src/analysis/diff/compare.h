#pragma once

#include <optional>
#include <string>

#include "analysis/step_reader.h"
#include "tensortap/diff.h"

namespace tensortap::detail {

/// How far one tensor is from its partner.
struct PairError {
  double relative = 0;
  double cosine = 1;
  double max_abs = 0;
  double rms = 0;  ///< of the first
  Kind compared = Kind::tensor;
  bool estimated = false;
  bool lossy = false;
  std::optional<std::string> difference{};  ///< in words, if it is beyond the tolerances
};

/// Compares pairs by the most telling records that both have.
class PairComparer {
 public:
  PairComparer(const Reader& a, const Reader& b, const DiffOptions& options)
      : a_(a), b_(b), options_(options) {}

  /// Nothing if one has just expired. Without `judges`, it spares the work for `difference`.
  std::optional<PairError> compare(StepTensor& a, StepTensor& b, bool judges) const;

 private:
  const Reader& a_;
  const Reader& b_;
  const DiffOptions& options_;
};

}  // namespace tensortap::detail
