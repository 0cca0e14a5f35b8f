#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/reader.h"

namespace tensortap {

/// Why a run went wrong, as far as its records tell. docs/divergence.md explains each member.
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

  std::optional<Tensor> first_nonfinite;
  std::string phase;  ///< `forward`, `backward`, `update` or `unknown`; empty if all is finite
  /// For an update, the step before the one that shows it.
  std::optional<std::int64_t> arose_at_step;
  /// The module whose forward or backward most likely made it, as in `act/<module>`.
  std::optional<std::string> module;
  std::vector<std::string> cause;  ///< sentences
  std::vector<Tensor> fed_by;
  std::vector<Drift> drifting;
  std::optional<ReplicaMismatch> replica_mismatch;
  /// Those up to the first non-finite value, without any that a resumed run has gone back on.
  std::vector<Alert> alerts;
  std::vector<std::string> not_captured;  ///< sentences; so are the notes
  std::vector<std::string> notes;

  [[nodiscard]] bool has_finding() const noexcept {
    return first_nonfinite || replica_mismatch || !alerts.empty();
  }
  /// What `tensortap diagnose` prints, without and with `--json`.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;
};

/// Looks at every rank, mode, attempt and step, unless `query` narrows those. A damaged record is
/// passed over, and reported in `not_captured`.
Diagnosis diagnose(const Reader& run, const Query& query = {});

}  // namespace tensortap
