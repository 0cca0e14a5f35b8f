#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "analysis/step_reader.h"
#include "tensortap/diff.h"

namespace tensortap::detail {

/// Finds the partners in `b` of a step's tensors in `a`. Each run's come from one StepReader.
class Pairing {
 public:
  static constexpr std::uint32_t none = UINT32_MAX;
  /// For each tensor of `a`, an index into `b`, or `none`.
  using Partners = std::vector<std::uint32_t>;

  Pairing(const Reader& a, const Reader& b, const DiffOptions& options)
      : a_(a), b_(b), options_(options) {}

  /// Valid until the next call. Throws BadValueError if two names of `b` become one.
  const Partners& pair(StepTensors& a, StepTensors& b);

 private:
  /// Each tensor's label and call, of `a` and then of `b`.
  using Signature = std::vector<std::uint64_t>;

  [[nodiscard]] Partners by_name(const StepTensors& a, const StepTensors& b) const;
  void add_by_order(StepTensors& a, StepTensors& b, Partners& partners) const;

  const Reader& a_;
  const Reader& b_;
  const DiffOptions& options_;
  /// Most steps are like an earlier one.
  std::map<Signature, Partners> known_;
};

}  // namespace tensortap::detail
