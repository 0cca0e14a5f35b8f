#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/reader.h"

namespace tensortap {

struct DiffOptions {
  /// Two values agree if |a - b| <= atol + rtol * |b|, or if both are NaN.
  double rtol = 1e-5;
  double atol = 1e-8;
  std::vector<std::string> patterns{"*"};
  std::vector<std::string> exclude{};
  /// Narrows both runs by mode, rank, attempt and steps.
  Query query{};
};

/// Where two runs part. docs/divergence.md explains each member.
struct Comparison {
  struct Difference {
    std::string name;
    std::string mode;
    std::int64_t step = 0;
    std::uint32_t call = 0;
    int rank = 0;
    Kind compared = Kind::tensor;
    std::string message;  ///< for people
  };

  /// All of the first step that has any, in the order of execution.
  std::vector<Difference> differences;
  /// How many pairs of records were compared, up to the end of that step.
  std::uint64_t tensors_compared = 0;
  std::uint64_t stats_compared = 0;
  /// Names and steps that only one run has are no difference.
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  std::vector<std::string> notes;  ///< sentences
  double rtol = 0;
  double atol = 0;

  [[nodiscard]] bool has_finding() const noexcept { return !differences.empty(); }
  /// What `tensortap diff` prints, without and with `--json`.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;
};

/// Pairs records by rank, mode, step, name and call. Compares tensors where both runs have them,
/// and statistics otherwise. Throws BadValueError if that leaves nothing to compare, and
/// DamageError if a record that it needs is damaged.
Comparison diff(const Reader& a, const Reader& b, const DiffOptions& options = {});

}  // namespace tensortap
