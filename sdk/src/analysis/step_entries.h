#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analysis/rank_history.h"

namespace tensortap::detail {

/// The parts of a step, in the order in which their values are made. Records come in another:
/// parameters are taken after the backward pass, and a loss is often logged last.
enum class Stage : std::uint8_t { state, forward, loss, backward, gradients, rest };

/// One call's tensor, be it stored whole, as statistics or both.
struct Entry {
  std::string name;
  std::string mode;
  std::int64_t step = 0;
  std::uint32_t call = 0;
  int rank = 0;
  int attempt = 0;
  std::uint64_t seq = 0;
  Family family = Family::other;
  Stage stage = Stage::rest;
  std::size_t place = 0;  ///< in its stage
  DType dtype = DType::float32;
  std::vector<std::int64_t> shape;
  bool whole = false;
  std::string attributes;        ///< of a parameter
  std::optional<Stats> stats;    ///< if known without loading
  std::optional<double> number;  ///< for a whole tensor of one element

  /// Nothing if it has expired, or was not stored whole.
  [[nodiscard]] std::optional<Record> load(const Reader& reader) const;
  /// Loads the tensor if it must, once.
  const std::optional<Stats>& measure(const Reader& reader, const DamageVisitor& on_damage = {});
};

/// One rank's entries of one step, in the order of execution.
using StepEntries = std::vector<Entry>;

/// Reads no payload. `query` has a rank, and `keep` chooses among the records. Leaves out the
/// last steps, but never the first, to stay under `most` entries, and then lowers `query.stop`.
std::map<std::int64_t, StepEntries> read_steps(
    const Reader& reader, Query& query, std::size_t most,
    const std::function<bool(const ScannedRecord&)>& keep, const DamageVisitor& on_damage);

StepEntries read_step(const Reader& reader, Query query, std::int64_t step,
                      const DamageVisitor& on_damage);

/// As `Query::stop`, to end with `step`.
std::optional<std::int64_t> stop_after(std::int64_t step) noexcept;

}  // namespace tensortap::detail
