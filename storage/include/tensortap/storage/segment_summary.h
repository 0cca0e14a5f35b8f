#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "tensortap/storage/extremes.h"
#include "tensortap/storage/ledger.h"

// A table of a compact segment, or the end of a format 1 index file: each name's extremes in a few
// blocks of steps, so a picture of a whole run reads almost none of it. docs/internals/format.md
// has the bytes. It only repeats the segment: whenever it gives nothing, scan that instead.
namespace tensortap::detail {

/// The columns of a summary of statistics. One of numbers has a single column.
inline constexpr std::array<std::string_view, 8> summarised_stats{"zero", "min", "max", "absmax",
                                                                  "mean", "std", "rms", "l2"};

/// Blocks hold 2^shift steps and start at a multiple of that. The segment's last step is kept out
/// of them, in a last block of its own, since the next segment may replace its records.
struct SummaryBlocks {
  StepRange steps;  ///< of the segment
  unsigned shift = 0;

  /// Nothing if a segment with this many names and modes is not worth a summary.
  static std::optional<SummaryBlocks> of(Series series, const Commit& commit, std::size_t groups);

  [[nodiscard]] std::size_t count() const noexcept { return aligned(steps.last) + 2; }
  [[nodiscard]] std::size_t place_of(std::int64_t step) const noexcept {
    return step == steps.last ? count() - 1 : aligned(step);
  }
  /// A step in the same 2^shift steps as the whole block.
  [[nodiscard]] std::int64_t step_in(std::size_t place) const noexcept {
    if (place + 1 == count()) return steps.last;
    return ((steps.first >> shift) + static_cast<std::int64_t>(place)) << shift;
  }

 private:
  [[nodiscard]] std::size_t aligned(std::int64_t step) const noexcept {
    return static_cast<std::size_t>(step >> shift) - static_cast<std::size_t>(steps.first >> shift);
  }
};

/// One column, by block and then in the order of NameIndex::groups. Records that a later one of
/// the same segment hides are left out.
struct SegmentSummary {
  SummaryBlocks blocks;
  std::vector<Extremes> extremes;
  std::vector<std::uint8_t> marks;
};

/// `stat` is empty for numbers. Nothing if the summary is missing or damaged, or lacks `stat`.
std::optional<SegmentSummary> read_summary(const std::filesystem::path& attempt,
                                           const LedgerEntry& entry, std::size_t groups,
                                           std::string_view stat);

}  // namespace tensortap::detail
