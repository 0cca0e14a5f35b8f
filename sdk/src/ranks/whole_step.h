#pragma once

#include <optional>
#include <span>
#include <vector>

#include "history/restarts.h"
#include "tensortap/record.h"

namespace tensortap::detail {

/// One name at one step, as the ranks hold it together. It has one rank's files open at a time.
/// Each question throws Error if a shard is missing.
class WholeStep {
 public:
  /// `selection` has one step. Records of `kinds` decide which attempts speak for it.
  WholeStep(const RunView& run, RunView::Ranks ranks, const Selection& selection,
            std::span<const std::optional<Kind>> kinds);

  /// Those of which any rank has a tensor, ascending.
  [[nodiscard]] std::vector<std::uint32_t> calls() const;
  /// Throws BadValueError if the ranks hold different data.
  [[nodiscard]] std::optional<Record> load(std::uint32_t call) const;
  [[nodiscard]] std::optional<Stats> stats() const;
  [[nodiscard]] std::optional<Histogram> histogram() const;

 private:
  const RunView& run_;
  Selection selection_;
  std::vector<Stint> stints_;
};

}  // namespace tensortap::detail
