#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tensortap/kind.h"
#include "tensortap/stats.h"
#include "tensortap/summary_array.h"

// A reducer turns a tensor into a small result that can be merged. This is all that the code which
// stores, reads or shows results knows of one. core/reduce.h runs them.
namespace tensortap::detail {

class Accumulator;

/// A number that users can ask for by name. A SummaryArray has one for each cell.
struct Statistic {
  std::string_view name;
  double (*read)(std::span<const double> cell) noexcept;
};

struct Reducer {
  using MergeCells = void (*)(std::span<double> into, std::span<const double> other) noexcept;

  Kind kind;
  std::string_view name;
  /// Null for a reducer whose results are handed in ready-made.
  std::unique_ptr<Accumulator> (*make_accumulator)() = nullptr;
  bool needs_row_major = false;  ///< its result depends on where each value is

  // The rest is for results that are SummaryArrays. Stats and BinCounts merge their own.

  /// The cell of no values, which leaves any other as it is in a merge. Its size is the width.
  std::span<const double> empty_cell{};
  std::size_t single_precision = 0;  ///< how many of a cell's last numbers are stored as float32
  MergeCells merge = nullptr;        ///< two parts of one tensor
  MergeCells merge_call = nullptr;   ///< two tensors, if that is not the same as `merge`
  std::span<const Statistic> statistics{};  ///< the first is the one to show if none is named
  /// Whether a cell has met a NaN or an infinity. Null if it cannot tell.
  bool (*has_nonfinite)(std::span<const double> cell) noexcept = nullptr;

  /// Null if it has none of that name.
  [[nodiscard]] const Statistic* find_statistic(std::string_view statistic) const noexcept;
};

extern const Reducer stats_reducer;
extern const Reducer histogram_reducer;
/// A Stats for each index. Its statistics have the names of `stat_fields`.
extern const Reducer axis_stats_reducer;
/// `absmean`, `absmin` and `kurtosis`, of the whole tensor or for each index.
extern const Reducer moments_reducer;
/// `l2`, and what `fingerprint_of` gives.
extern const Reducer fingerprint_reducer;
/// Ready-made. The cell is {value}.
extern const Reducer maximum_reducer;
/// Ready-made. The cell is {value, weight}.
extern const Reducer weighted_mean_reducer;
/// Ready-made. The cell is two L2 norms, and `ratio` is the first over the second.
extern const Reducer norm_ratio_reducer;

/// All of them, by kind.
std::span<const Reducer* const> reducers() noexcept;
/// Null for Kind::tensor, and for a reducer of a newer tensortap.
const Reducer* find_reducer(Kind kind) noexcept;

/// An array of empty cells.
SummaryArray empty_summary(const Reducer& reducer, std::span<const std::int64_t> dims = {},
                           std::span<const std::int64_t> shape = {});

/// Replaces `payload` with a record's bytes, which docs/internals/payloads.md describes.
void encode_summary(const SummaryArray& summary, std::vector<std::byte>& payload);
/// Throws DamageError if `payload` is malformed, or no reducer here has that kind.
SummaryArray decode_summary(Kind kind, std::span<const std::byte> payload);

/// What is worth knowing of a SummaryArray of any kind.
struct SummaryRange {
  bool nonfinite = false;  ///< a cell has met a NaN or an infinity
  // Over the cells in which the reducer's first statistic is finite. NaN if there are none.
  double low = std::numeric_limits<double>::quiet_NaN();
  double high = std::numeric_limits<double>::quiet_NaN();
};
SummaryRange range_of(const SummaryArray& summary);

/// Where a shard lies in the tensor that the ranks hold together.
struct ShardPlace {
  /// The stretches, each from its start to before its stop, that it holds of one dimension.
  using Stretches = std::vector<std::array<std::int64_t, 2>>;

  std::vector<std::int64_t> shape;  ///< of the whole
  std::vector<Stretches> slices;    ///< by dimension, or empty if they are not known
};

// Both merges start from a default-constructed SummaryArray, and throw Error for results that do
// not fit together. Merge each call's shards first, and then the calls in their order.

/// Adds another tensor: the next call's, or another rank's batch. Equal indices merge, and a
/// shorter axis is padded with empty cells.
void merge_call(SummaryArray& into, const SummaryArray& next);
/// Adds a part of the same tensor. `whole` gets the extents of the whole.
void merge_shard(SummaryArray& whole, const SummaryArray& part, const ShardPlace& place);

/// A count that a cell holds. What is no count, as in a damaged record, gives 0.
constexpr std::uint64_t count_in_cell(double number) noexcept {
  return number >= 0 && number < 0x1p63 ? static_cast<std::uint64_t>(number) : 0;
}
/// A cell of `axis_stats_reducer`.
Stats stats_of_cell(std::span<const double> cell) noexcept;

}  // namespace tensortap::detail
