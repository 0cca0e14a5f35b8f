#include "tensortap/core/reduce.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <cstdlib>
#include <cstring>
#include <new>
#include <numeric>

#include "kernels/partition.h"
#include "reducers/accumulator.h"
#include "tensortap/core/float_mode.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

/// A block that is reduced along an axis has many rows, and fits the second-level cache.
constexpr std::int64_t longest_block = std::int64_t{1} << 17U;
constexpr std::int64_t least_rows_in_block = 8;
/// A part has this many elements for each set of sums that must be merged after it.
constexpr std::int64_t elements_per_merge = 2048;

/// A thread's Accumulators, which keep their memory from tensor to tensor.
class Workbench {
 public:
  void clear() noexcept {
    in_use_.clear();
    for (Shelf& shelf : shelves_) shelf.lent = 0;
  }

  /// Makes ready for one more part.
  void add_part(const Pass& pass, std::span<const ReduceJob> jobs) {
    for (const ReduceJob& job : jobs) {
      const auto kind = static_cast<std::size_t>(job.reducer->kind);
      if (kind >= shelves_.size()) shelves_.resize(kind + 1);
      Shelf& shelf = shelves_[kind];
      if (shelf.lent == shelf.all.size()) shelf.all.push_back(job.reducer->make_accumulator());
      in_use_.emplace_back(shelf.all[shelf.lent++].get())->begin(pass, job);
    }
  }

  [[nodiscard]] std::span<Accumulator* const> of_part(std::size_t part, std::size_t jobs) const {
    return std::span(in_use_).subspan(part * jobs, jobs);
  }

 private:
  struct Shelf {
    std::vector<std::unique_ptr<Accumulator>> all;
    std::size_t lent = 0;
  };

  std::vector<Shelf> shelves_;  ///< by kind
  std::vector<Accumulator*> in_use_;
};

/// A tensor with its dimensions in the order in which they are read.
class ReadingOrder {
 public:
  ReadingOrder(const TensorView& tensor, bool as_in_memory) noexcept : view_(tensor) {
    const std::span dims(dims_.data(), tensor.shape.size());
    std::iota(dims.begin(), dims.end(), 0);
    if (!as_in_memory || tensor.strides.empty()) return;
    std::ranges::sort(
        dims, {}, [&](std::size_t dim) { return std::pair(-std::abs(tensor.strides[dim]), dim); });
    for (std::size_t i = 0; i < dims.size(); ++i) {
      shape_[i] = tensor.shape[dims[i]];
      strides_[i] = tensor.strides[dims[i]];
    }
    view_.shape = {shape_.data(), dims.size()};
    view_.strides = {strides_.data(), dims.size()};
  }

  [[nodiscard]] const TensorView& view() const noexcept { return view_; }
  [[nodiscard]] std::span<const std::size_t> dims() const noexcept {
    return {dims_.data(), view_.shape.size()};
  }

  /// The longest stretch of whole rows of which a block still holds several.
  [[nodiscard]] std::int64_t row_length() const noexcept {
    std::int64_t length = 1;
    for (auto extent = view_.shape.rbegin(); extent != view_.shape.rend(); ++extent) {
      if (*extent > longest_block / least_rows_in_block / length) break;
      length *= *extent;
    }
    return length;
  }

 private:
  TensorView view_;
  std::array<std::size_t, max_dimensions> dims_;
  std::array<std::int64_t, max_dimensions> shape_;
  std::array<std::int64_t, max_dimensions> strides_;
};

void reduce_part(const Elements& elements, std::int64_t begin, std::int64_t end,
                 std::int64_t long_block, std::span<Accumulator* const> accumulators) {
  const DefaultFloatMode mode;
  bool expect_non_finite = false;
  ValueBlocks blocks(elements, begin, end, long_block);
  for (auto values = blocks.next(); values.count != 0; values = blocks.next()) {
    Block block(values, blocks.bits(), begin, elements.repeats, expect_non_finite);
    for (Accumulator* accumulator : accumulators) accumulator->add(block);
    begin += static_cast<std::int64_t>(values.count);
  }
}

/// Leaves the results in the first part's Accumulators. `row` is 0 unless a job keeps a dimension.
void reduce_parts(const Pass& pass, const Elements& elements, std::int64_t row,
                  std::span<const ReduceJob> jobs, Workbench& bench, ForEachPart for_each_part) {
  std::int64_t least = Partition::least_part;
  for (const Accumulator* accumulator : bench.of_part(0, jobs.size())) {
    least = std::max(least, static_cast<std::int64_t>(accumulator->breadth()) * elements_per_merge);
  }
  const Partition parts(elements.count, row != 0 ? row : std::int64_t{ValueBlock::max_floats},
                        least);
  const std::int64_t long_block = row != 0 ? longest_block / row * row : 0;
  for (std::size_t part = 1; part < parts.count(); ++part) bench.add_part(pass, jobs);

  std::atomic<bool> out_of_memory = false;
  const auto work = [&](std::size_t part) noexcept {
    try {
      reduce_part(elements, parts.begin(part), parts.begin(part + 1), long_block,
                  bench.of_part(part, jobs.size()));
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  if (for_each_part != nullptr && parts.count() > 1) {
    for_each_part(parts.count(), std::cref(work));
  } else {
    for (std::size_t part = 0; part < parts.count(); ++part) work(part);
  }
  if (out_of_memory) throw std::bad_alloc();

  const auto results = bench.of_part(0, jobs.size());
  for (std::size_t part = 1; part < parts.count(); ++part) {
    const auto later = bench.of_part(part, jobs.size());
    for (std::size_t job = 0; job < jobs.size(); ++job) results[job]->merge(*later[job]);
  }
}

// Out of line, so that the usual small tensor needs no large stack frame.
[[gnu::noinline]] void reduce_together(const ReduceInput& input, std::span<const ReduceJob> jobs,
                                       ForEachPart for_each_part) {
  const DefaultFloatMode mode;
  const bool by_axis = std::ranges::any_of(jobs, [](const auto& job) { return !job.per.empty(); });
  const bool row_major =
      std::ranges::any_of(jobs, [](const auto& job) { return job.reducer->needs_row_major; });
  const ReadingOrder order(input.tensor, by_axis && !row_major);
  const Pass pass{input, order.dims()};
  thread_local Workbench bench;
  bench.clear();
  bench.add_part(pass, jobs);
  if (input.tensor.byte_count() != 0) {
    const Elements elements = by_axis || row_major ? Elements::in_row_major_order(order.view())
                                                   : Elements::in_any_order(input.tensor);
    reduce_parts(pass, elements, by_axis ? order.row_length() : 0, jobs, bench, for_each_part);
  }
  const auto results = bench.of_part(0, jobs.size());
  if (input.more_zeros != 0) {
    constexpr double zero = 0;
    bool expect_non_finite = false;
    Block zeros({DType::float64, &zero, 1}, nullptr, 0, input.more_zeros, expect_non_finite);
    for (Accumulator* result : results) result->add(zeros);
  }
  for (std::size_t job = 0; job < jobs.size(); ++job) results[job]->finish(*jobs[job].payload);
}

}  // namespace

void check_job(const ReduceJob& job, const TensorView& tensor) {
  if (!job.needs_positions()) return;
  if (tensor.dtype == DType::float4_e2m1fn_x2) {
    throw BadValueError("it packs two values into each position");
  }
  const std::int64_t rank = std::ssize(tensor.shape);
  std::bitset<max_dimensions> kept;
  for (const std::int64_t given : job.per) {
    if (given < -rank || given >= rank) {
      throw BadValueError(fmt::format("it has the shape {}, and so no dimension {} for `per`",
                                      tensor.shape, given));
    }
    const auto dim = static_cast<std::size_t>(given < 0 ? given + rank : given);
    if (kept[dim]) {
      throw BadValueError(
          fmt::format("it has the shape {}, so `per` names dimension {} twice", tensor.shape, dim));
    }
    kept[dim] = true;
  }
}

void reduce(const ReduceInput& input, std::span<const ReduceJob> jobs, ForEachPart for_each_part) {
  // Statistics alone, of a tensor of one part, are most of what is ever asked, and share nothing.
  if (jobs.size() == 1 && jobs[0].reducer == &stats_reducer && input.more_zeros == 0 &&
      input.tensor.element_count() < 2 * Partition::least_part) {
    const Stats stats = compute_stats(input.tensor);
    jobs[0].payload->resize(sizeof stats);
    std::memcpy(jobs[0].payload->data(), &stats, sizeof stats);
  } else {
    reduce_together(input, jobs, for_each_part);
  }
}

SummaryArray summarise(const Reducer& reducer, const TensorView& tensor,
                       const ReduceOptions& options) {
  if (reducer.make_accumulator == nullptr || !is_summary(reducer.kind)) {
    throw BadValueError(fmt::format("no {} array can be made from a tensor", reducer.name));
  }
  std::vector<std::byte> payload;
  const ReduceJob job{.reducer = &reducer, .per = options.per, .payload = &payload};
  check_job(job, tensor);
  reduce({.tensor = tensor, .place = options.place}, {&job, 1});
  return decode_summary(reducer.kind, payload);
}

}  // namespace tensortap::detail
