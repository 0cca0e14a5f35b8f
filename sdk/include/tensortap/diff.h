#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensortap/reader.h"

namespace tensortap {

struct DiffOptions {
  enum class Match : std::uint8_t { name, order };

  /// Two values agree if |a - b| <= atol + rtol * |b|, or if both are NaN.
  double rtol = 1e-5;
  double atol = 1e-8;
  std::vector<std::string> patterns{"*"};
  std::vector<std::string> exclude{};
  /// Narrows both runs by mode, rank, attempt and steps.
  Query query{};
  /// Patterns of `b`'s names, with their replacements. What a `*` matched takes the place of the
  /// replacement's `*`. The first pattern that matches counts.
  std::vector<std::pair<std::string, std::string>> rename{};
  Match match = Match::name;
};

/// Where two runs part. docs/api.md explains each member. Names are those of `a`.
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

  /// Of one pair of records. Small, since there may be millions.
  struct TensorError {
    std::int64_t step = 0;
    double relative = 0;  ///< |a - b| / |a|, by the L2 norm
    double cosine = 1;    ///< NaN if unknown; so is `max_abs`
    double max_abs = 0;
    std::uint32_t name = 0;  ///< an index into `names`
    std::uint32_t call = 0;
    int rank = 0;
    std::uint16_t mode = 0;  ///< an index into `modes`
    Kind compared = Kind::tensor;
    bool estimated = false;
  };

  /// Where the error grows by more than rounding explains. Its `message` has the figures.
  struct Suspect : Difference {
    std::optional<std::string> module;
  };

  /// All beyond the tolerances in the first step that has any, in the order of execution.
  std::vector<Difference> differences;
  std::optional<Suspect> suspect;
  /// By rank, then in the order of execution.
  std::vector<TensorError> errors;
  std::vector<std::string> names;
  std::vector<std::string> modes;

  // How many pairs of records were compared.
  std::uint64_t tensors_compared = 0;
  std::uint64_t fingerprints_compared = 0;
  std::uint64_t stats_compared = 0;
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  /// A sentence for each way in which one run lacks most of the other.
  std::vector<std::string> missing;
  std::vector<std::string> notes;  ///< sentences
  double rtol = 0;
  double atol = 0;

  [[nodiscard]] bool has_finding() const noexcept {
    return !differences.empty() || !missing.empty();
  }
  /// What `tensortap diff` prints, without and with `--json`.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;
};

/// Pairs records by rank, mode, step, name and call. Compares tensors where both runs have them,
/// else fingerprints, else statistics. Throws BadValueError if that leaves nothing to compare, and
/// DamageError if a record that it needs is damaged.
Comparison diff(const Reader& a, const Reader& b, const DiffOptions& options = {});

}  // namespace tensortap
