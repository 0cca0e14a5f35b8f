#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/reader.h"

// Several of the Reader's answers at once, for less than each would cost by itself.
namespace tensortap::detail {

/// A name that has a curve, with its default mode and rank.
struct CurveName {
  std::string name;
  std::string mode;
  int rank = 0;  ///< or `all_ranks`
  std::int64_t first_step = 0;
  std::uint64_t records = 0;
  bool may_be_vector = false;
};

/// Those that have one of `stats`, in the order in which they first came. An empty statistic means
/// numbers and small logged vectors.
std::vector<CurveName> curve_names(const Reader& reader, std::string_view pattern,
                                   std::span<const std::string> stats, const Query& query);

struct NamedCurves {
  std::string name;
  std::vector<Curve> curves;  ///< for each statistic
};

/// Reader::series of each of those names, sorted. Its cost follows the number of records.
std::vector<NamedCurves> read_curves(const Reader& reader, std::string_view pattern,
                                     std::span<const std::string> stats, const Query& query);

/// Reader::steps, without those that a restart or a rollback has gone back on.
std::vector<std::int64_t> history_steps(const Reader& reader, std::string_view name,
                                        const Query& query);

/// Reader::stats, and each stored summary of the same records.
struct StepStatistics {
  std::string mode;
  std::optional<Stats> stats;
  std::vector<SummaryArray> summaries;
};
StepStatistics step_statistics(const Reader& reader, std::string_view name, std::int64_t step,
                               const Query& query);

}  // namespace tensortap::detail
