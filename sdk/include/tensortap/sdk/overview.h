#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/reader.h"

// A run reduced to what a screen can show. Nothing is averaged: a bucket of steps keeps its lowest
// and highest value, and marks of the values that were not finite (1: NaN, 2: an infinity).
namespace tensortap::detail {

/// Names in the order of execution, by buckets of steps. Each call and rank counts by itself.
struct Overview {
  std::string mode;
  std::vector<std::string> names;  ///< the first of each line
  std::size_t name_count = 0;
  std::size_t names_per_line = 1;   ///< a power of two
  std::uint64_t width = 1;          ///< steps in a bucket: a power of two
  std::vector<std::int64_t> steps;  ///< where each bucket that has a record starts, ascending
  // By line and then by bucket. NaN where there is no finite value.
  std::vector<float> low;
  std::vector<float> high;
  std::vector<std::uint8_t> marks;
  std::uint64_t faults = 0;        ///< stretches of records that damage has made unreadable
  std::uint64_t rows_scanned = 0;  ///< by this call, where no summary would do
};

/// What one mode has of a name.
struct Listing {
  std::string name;
  std::string mode;
  bool stats = false;
  bool numbers = false;  ///< or small tensors, which are stored with them
  bool histograms = false;
  bool tensors = false;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  std::vector<std::string> summaries{};  ///< the statistics that its other reducers offer
};

/// Answers from what is committed at that moment, as the Reader does. It remembers what it made of
/// committed rows, which cannot change, so asking again costs only what is new. Any thread may call
/// any member.
class Overviewer {
 public:
  explicit Overviewer(const Reader& reader);
  ~Overviewer();

  /// Stored statistics or, with an empty `stat`, numbers, in at most `buckets` buckets. There are
  /// fewer where finer ones would need a scan of millions of rows. The query's `start` and `stop`
  /// move outwards to whole buckets, and its `call` and `kind` are not used. The default rank is
  /// the lowest. As in Reader::series, a later attempt takes over each name. Where there are more
  /// than `most_lines` names, neighbours share a line.
  [[nodiscard]] Overview overview(
      std::string_view pattern, std::string_view stat, const Query& query, std::size_t buckets,
      std::size_t most_lines = std::numeric_limits<std::size_t>::max()) const;

  /// Of the query's rank, by default the lowest, in the order of execution within each series.
  [[nodiscard]] std::vector<Listing> listings(const Query& query) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The points that draw a name's curves as all of them would.
struct Outline {
  /// One for each statistic: each bucket's lowest and highest, and the first and the last point.
  std::vector<Curve> curves;
  /// Each bucket's first step with a value that is not finite, and the bucket's marks.
  std::vector<std::int64_t> marked_steps{};
  std::vector<std::uint8_t> marks{};
  std::string problem{};  ///< why steps were left out, if the ranks' replicas differ
};

/// Reduces Reader::series for each of `stats` or, with none, for the name's numbers. A step at
/// which the ranks make no whole is left out, and so are vectors.
Outline outline(const Reader& reader, std::string_view name, std::span<const std::string> stats,
                const Query& query, std::size_t buckets);

}  // namespace tensortap::detail
