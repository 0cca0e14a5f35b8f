#include "tensortap/summary_array.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "tensortap/core/reducer.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/tensor_view.h"

namespace tensortap {
namespace detail {
namespace {

/// For each dimension of a part, the index in the whole that each of its own indices has.
using IndexMap = std::vector<std::vector<std::int64_t>>;

const Reducer& reducer_of(const SummaryArray& summary) {
  const Reducer* reducer = find_reducer(summary.kind);
  if (reducer == nullptr || !is_summary(summary.kind)) {
    throw BadValueError(fmt::format("a {} is no SummaryArray", to_string(summary.kind)));
  }
  return *reducer;
}

void check_alike(const SummaryArray& one, const SummaryArray& other) {
  if (one.kind == other.kind && one.dims == other.dims) return;
  throw Error(fmt::format(
      "{} along the dimensions {} cannot be merged with {} along {}. Read one call and one rank "
      "at a time.",
      to_string(one.kind), one.dims, to_string(other.kind), other.dims));
}

IndexMap same_indices(const SummaryArray& part) {
  IndexMap indices;
  for (const std::int64_t extent : part.shape) {
    auto& each = indices.emplace_back(static_cast<std::size_t>(extent));
    std::iota(each.begin(), each.end(), 0);
  }
  return indices;
}

void merge_cells(SummaryArray& whole, const SummaryArray& part, const IndexMap& indices,
                 Reducer::MergeCells merge) {
  for (std::size_t from = 0; from < part.cell_count(); ++from) {
    std::size_t to = 0;
    std::size_t stride = 1;
    for (std::size_t axis = indices.size(), rest = from; axis-- > 0;) {
      to += stride * static_cast<std::size_t>(indices[axis][rest % indices[axis].size()]);
      rest /= indices[axis].size();
      stride *= static_cast<std::size_t>(whole.shape[axis]);
    }
    merge(whole.cell(to), part.cell(from));
  }
}

/// Nothing if `place` does not give each of `extent` indices of `dim` a place in the whole.
std::optional<std::vector<std::int64_t>> indices_in_whole(const ShardPlace& place, std::size_t dim,
                                                          std::int64_t extent) {
  if (dim >= place.slices.size() || dim >= place.shape.size()) return std::nullopt;
  std::vector<std::int64_t> indices;
  for (const auto& [start, stop] : place.slices[dim]) {
    if (start < 0 || stop < start || stop > place.shape[dim] ||
        stop - start > extent - std::ssize(indices)) {
      return std::nullopt;
    }
    for (std::int64_t index = start; index < stop; ++index) indices.push_back(index);
  }
  return std::ssize(indices) == extent ? std::optional(std::move(indices)) : std::nullopt;
}

}  // namespace

SummaryArray empty_summary(const Reducer& reducer, std::span<const std::int64_t> dims,
                           std::span<const std::int64_t> shape) {
  SummaryArray summary{.kind = reducer.kind,
                       .dims = {dims.begin(), dims.end()},
                       .shape = {shape.begin(), shape.end()},
                       .width = reducer.empty_cell.size()};
  const std::size_t cells = TensorView{.shape = shape}.element_count();
  summary.numbers.resize(cells * summary.width);
  for (std::size_t i = 0; i < cells; ++i) {
    std::ranges::copy(reducer.empty_cell, summary.cell(i).begin());
  }
  return summary;
}

SummaryRange range_of(const SummaryArray& summary) {
  const Reducer& reducer = reducer_of(summary);
  SummaryRange range;
  for (std::size_t i = 0; i < summary.cell_count(); ++i) {
    range.nonfinite |= reducer.has_nonfinite != nullptr && reducer.has_nonfinite(summary.cell(i));
    const double value = reducer.statistics.front().read(summary.cell(i));
    if (!std::isfinite(value)) continue;
    range.low = std::fmin(range.low, value);
    range.high = std::fmax(range.high, value);
  }
  return range;
}

void merge_call(SummaryArray& into, const SummaryArray& next) {
  const Reducer& reducer = reducer_of(next);
  if (into.kind == Kind::tensor) {
    into = next;
    return;
  }
  check_alike(into, next);
  std::vector<std::int64_t> shape(into.shape.size());
  std::ranges::transform(into.shape, next.shape, shape.begin(), std::ranges::max);
  if (shape != into.shape) {
    const SummaryArray shorter = std::exchange(into, empty_summary(reducer, into.dims, shape));
    merge_cells(into, shorter, same_indices(shorter), reducer.merge);
  }
  merge_cells(into, next, same_indices(next),
              reducer.merge_call != nullptr ? reducer.merge_call : reducer.merge);
}

void merge_shard(SummaryArray& whole, const SummaryArray& part, const ShardPlace& place) {
  const Reducer& reducer = reducer_of(part);
  // Shards that did not know their places have all counted their positions from 0.
  if (part.dims.empty() && place.slices.empty()) return merge_call(whole, part);
  IndexMap indices;
  std::vector<std::int64_t> shape;
  for (std::size_t axis = 0; axis < part.dims.size(); ++axis) {
    const auto dim = static_cast<std::size_t>(part.dims[axis]);
    auto found = indices_in_whole(place, dim, part.shape[axis]);
    if (!found) {
      throw Error(fmt::format(
          "a shard's place along dimension {} is not known, so its {} cannot be merged with the "
          "others'. Read one rank at a time.",
          dim, reducer.name));
    }
    indices.push_back(std::move(*found));
    shape.push_back(place.shape[dim]);
  }
  if (whole.kind == Kind::tensor) whole = empty_summary(reducer, part.dims, shape);
  check_alike(whole, part);
  if (whole.shape != shape) {
    throw Error(fmt::format("shards disagree on the extents of their tensor: {} and {}",
                            whole.shape, shape));
  }
  merge_cells(whole, part, indices, reducer.merge);
}

}  // namespace detail

std::vector<double> SummaryArray::statistic(std::string_view name) const {
  const detail::Reducer& reducer = detail::reducer_of(*this);
  const detail::Statistic* found = reducer.find_statistic(name);
  if (found == nullptr) {
    std::vector<std::string_view> names(reducer.statistics.size());
    std::ranges::transform(reducer.statistics, names.begin(), &detail::Statistic::name);
    throw BadValueError(fmt::format("a record of kind {} has no statistic '{}'. Use one of {}.",
                                    reducer.name, detail::printable(name), fmt::join(names, ", ")));
  }
  std::vector<double> values(cell_count());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = found->read(cell(i));
  return values;
}

}  // namespace tensortap
