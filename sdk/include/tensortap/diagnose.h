#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/reader.h"

namespace tensortap {

/// Why a run went wrong, as far as its records tell. docs/api.md explains each member.
struct Diagnosis {
  struct Tensor {
    std::string name;
    std::string mode;
    std::int64_t step = 0;
    std::uint32_t call = 0;
    int rank = 0;
    int attempt = 0;
    DType dtype = DType::float32;
    std::vector<std::int64_t> shape;
    Stats stats;
    Kind kind = Kind::stats;  ///< of the reducer's result that `stats` stand in for, if they do
  };

  /// A name whose largest magnitude grew.
  struct Drift {
    std::string name;
    std::int64_t from_step = 0;
    std::int64_t to_step = 0;
    double from_size = 0;
    double to_size = 0;
  };

  /// A parameter that every rank should hold the same.
  struct ReplicaMismatch {
    std::string name;
    std::int64_t step = 0;
    std::vector<int> ranks;  ///< those that differ from the most common value
    std::optional<std::int64_t> last_equal_step;
  };

  /// A name that left its own recent range.
  struct Change {
    std::string name;
    std::int64_t step = 0;   ///< at which it began
    std::uint32_t call = 0;  ///< the largest at that step
    /// `value`, `rms`, or `update` for how far a parameter moved in a step.
    std::string measure;
    double usual = 0;
    double value = 0;       ///< at its furthest
    double deviations = 0;  ///< of its own; negative for a fall
    bool gradual = false;

    [[nodiscard]] double ratio() const noexcept { return value / usual; }
  };

  struct Token {
    std::int64_t sample = 0;
    std::int64_t position = 0;
  };

  std::optional<std::int64_t> step;  ///< the one that is explained
  std::optional<Tensor> first_nonfinite;
  std::optional<Alert> first_spike;
  std::optional<Trigger> trigger;  ///< the user's own, if that chose the step
  std::string phase;   ///< `forward`, `backward`, `update` or `unknown`; empty if nothing is wrong
  std::string origin;  ///< the same, but `data` where it came with the batch
  /// For an update, the step before the one that shows it.
  std::optional<std::int64_t> arose_at_step;
  /// The module whose forward, backward or parameters most likely made it, as in `act/<module>`.
  std::optional<std::string> module;
  std::optional<std::string> op;   ///< the operator in it
  std::vector<std::string> cause;  ///< sentences
  std::vector<Tensor> fed_by;
  std::vector<Drift> drifting;
  std::vector<Change> changed;
  std::vector<std::int64_t> samples;  ///< indices into the batch, the most to blame first
  std::vector<Token> tokens;
  std::optional<ReplicaMismatch> replica_mismatch;
  /// Those up to the first non-finite value, without any that a resumed run has gone back on.
  std::vector<Alert> alerts;
  std::vector<std::string> not_captured;  ///< sentences; so are the notes
  std::vector<std::string> notes;
  bool complete = true;         ///< every step in question could be seen
  bool records_lost = false;    ///< by accident, so a failure may be hidden
  bool redone_failure = false;  ///< an earlier attempt went non-finite in steps that were redone

  [[nodiscard]] bool has_finding() const noexcept {
    return first_nonfinite || first_spike || !changed.empty() || replica_mismatch ||
           !alerts.empty() || records_lost;
  }
  /// What `tensortap diagnose` prints, without and with `--json`.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;
};

/// Explains `step` or, without one, the first non-finite value, or else the first spike or trigger.
/// Looks at every rank, mode, attempt and step, unless `query` narrows those. A damaged record is
/// passed over, and reported in `not_captured`.
Diagnosis diagnose(const Reader& run, const Query& query = {},
                   std::optional<std::int64_t> step = {});

}  // namespace tensortap
