#include "query/series.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

#include "tensortap/core/stat_field.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/core/tensor_role.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

using Shape = std::vector<std::int64_t>;

struct NumberArray {
  Shape shape;
  std::vector<double> values;
};

std::size_t size_of(std::span<const std::int64_t> shape) noexcept {
  return TensorView{.shape = shape}.element_count();
}

std::string_view in_summaries(std::string_view stat) { return stat.empty() ? "value" : stat; }

/// The smallest that holds each. A single number fits any.
Shape common_shape(std::string_view name, std::span<const NumberArray> arrays) {
  Shape common;
  for (const NumberArray& array : arrays) {
    if (array.shape.size() == common.size()) {
      std::ranges::transform(common, array.shape, common.begin(), std::ranges::max);
    } else if (size_of(common) == 1 && array.shape.size() > common.size()) {
      common = array.shape;
    } else if (array.values.size() != 1) {
      throw BadValueError(fmt::format(
          "{} has the shapes {} and {}, which make no one array. Give a start and a stop, or a "
          "call, within which its number of dimensions stays the same.",
          printable(name), format_shape(common), format_shape(array.shape)));
    }
  }
  return common;
}

/// Calls `visit(place, value)` with where each value lies in an array of `shape`.
template <typename Visit>
void spread(const NumberArray& array, const Shape& shape, const Visit& visit) {
  const bool as_it_is = array.shape == shape || array.values.size() == 1 || shape.size() == 1;
  for (std::size_t i = 0; i < array.values.size(); ++i) {
    std::size_t place = as_it_is ? i : 0;
    for (std::size_t axis = shape.size(), rest = i, stride = 1; !as_it_is && axis-- > 0;) {
      const auto extent = static_cast<std::size_t>(array.shape[axis]);
      place += stride * (rest % extent);
      rest /= extent;
      stride *= static_cast<std::size_t>(shape[axis]);
    }
    visit(place, array.values[i]);
  }
}

Curve stack(std::string_view name, StepValues<NumberArray> arrays) {
  Curve curve{std::move(arrays.steps), {}, common_shape(name, arrays.values)};
  const std::size_t width = size_of(curve.shape);
  curve.values.resize(arrays.values.size() * width, std::numeric_limits<double>::quiet_NaN());
  for (std::size_t i = 0; width > 0 && i < arrays.values.size(); ++i) {
    spread(std::exchange(arrays.values[i], {}), curve.shape,
           [&](std::size_t place, double value) { curve.values[(i * width) + place] = value; });
  }
  return curve;
}

NumberArray elements_of(const Record& tensor) {
  NumberArray array{tensor.shape, std::vector<double>(size_of(tensor.shape))};
  widen(tensor.dtype, tensor.bytes.data(), array.values);
  return array;
}

/// Each element's, over the calls that have it.
NumberArray mean_of_calls(std::span<const Record> calls) {
  if (calls.size() == 1) return elements_of(calls.front());
  std::vector<NumberArray> arrays(calls.size());
  std::ranges::transform(calls, arrays.begin(), elements_of);
  NumberArray mean{common_shape(calls.front().name, arrays), {}};
  std::vector<std::pair<long double, int>> sums(size_of(mean.shape));
  for (const NumberArray& array : sums.empty() ? std::span<NumberArray>() : std::span(arrays)) {
    spread(array, mean.shape, [&](std::size_t place, double value) {
      sums[place].first += value;
      ++sums[place].second;
    });
  }
  for (const auto& [sum, count] : sums) mean.values.push_back(static_cast<double>(sum / count));
  return mean;
}

/// Empty unless one of the name's tensors is a vector of several elements.
Curve read_vectors(NameHistory& history) {
  constexpr std::size_t most_elements = std::size_t{1} << 18U;
  bool found = false;
  const auto wants = [&](const FoundRow& each) {
    if (each.row.has(Row::scalar)) return true;
    const Shape& shape = *each.segment->texts().shape(each.row.shape);
    if (each.row.layout == Layout::sparse_coo || !is_vector(history.name(), shape)) return false;
    if (size_of(shape) > most_elements) {
      throw BadValueError(fmt::format(
          "{} is {} at step {}, too large for a series. Name a statistic, or use `load`.",
          printable(history.name()), format_shape(shape), each.row.step));
    }
    return found = true;
  };
  StepValues<NumberArray> arrays;
  history.for_each_step({.wants = wants}, [&](const std::vector<Record>& calls) {
    arrays.add(calls.front().step, mean_of_calls(calls));
  });
  return found ? stack(history.name(), std::move(arrays)) : Curve();
}

Curve read_summaries(NameHistory& history, const Reducer& reducer, std::string_view stat) {
  // The members of Stats have been looked for in the tensors already.
  const bool from_tensors = works_from_tensors(reducer) && !is_stat_field(stat);
  StepValues<NumberArray> arrays;
  history.for_each_merged({reducer.kind, from_tensors}, [&](const Record& record) {
    if (!record.summary) return;
    arrays.add(record.step, {record.summary->shape, record.summary->statistic(stat)});
  });
  return stack(history.name(), std::move(arrays));
}

[[noreturn]] void throw_unknown_statistic(std::string_view stat) {
  std::vector<std::string_view> known;
  for (const StatField& field : stat_fields()) known.push_back(field.name);
  for (const Reducer* reducer : reducers()) {
    for (const Statistic& statistic : reducer->statistics) {
      if (std::ranges::count(known, statistic.name) == 0) known.push_back(statistic.name);
    }
  }
  throw BadValueError(fmt::format("there is no statistic '{}'. Use one of {}.", printable(stat),
                                  fmt::join(known, ", ")));
}

}  // namespace

bool is_stat_field(std::string_view stat) noexcept {
  return std::ranges::count(stat_fields(), stat, &StatField::name) > 0;
}

std::vector<Kind> summary_kinds_with(std::string_view stat) {
  std::vector<Kind> kinds;
  for (const Reducer* reducer : reducers()) {
    if (reducer->find_statistic(in_summaries(stat)) != nullptr) kinds.push_back(reducer->kind);
  }
  return kinds;
}

std::vector<Kind> kinds_with(std::string_view stat) {
  std::vector<Kind> kinds = summary_kinds_with(stat);
  const bool plain = stat.empty() || is_stat_field(stat);
  if (!plain && kinds.empty()) throw_unknown_statistic(stat);
  const auto from_tensors = [](Kind kind) { return works_from_tensors(*find_reducer(kind)); };
  if (plain || std::ranges::any_of(kinds, from_tensors)) kinds.push_back(Kind::tensor);
  if (plain) kinds.push_back(Kind::stats);
  return kinds;
}

std::vector<Kind> kinds_with(std::span<const std::string> stats) {
  std::vector<Kind> kinds;
  for (const std::string& stat : stats)
    std::ranges::copy(kinds_with(stat), std::back_inserter(kinds));
  return kinds;
}

const Reducer& summary_reducer(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Reducer* reducer : reducers()) {
    if (!is_summary(reducer->kind)) continue;
    if (reducer->name == name) return *reducer;
    known.push_back(reducer->name);
  }
  throw BadValueError(fmt::format("no reducer of summaries is called '{}'. Use one of {}.",
                                  printable(name), fmt::join(known, ", ")));
}

bool works_from_tensors(const Reducer& reducer) noexcept {
  // Nothing tells along which dimensions a listener would have taken its statistics.
  return reducer.make_accumulator != nullptr && &reducer != &axis_stats_reducer;
}

bool is_vector(std::string_view name, std::span<const std::int64_t> shape) noexcept {
  return shape.size() == 1 || is_logged(role_of(name).family);
}

Curve read_series(NameHistory& history, std::string_view stat) {
  Curve curve;
  if (stat.empty() || is_stat_field(stat)) {
    StepValues<double> found = stat.empty() ? history.numbers() : history.statistic(stat);
    if (stat.empty() && history.met_tensors()) curve = read_vectors(history);
    if (curve.steps.empty()) curve = {std::move(found.steps), std::move(found.values)};
  }
  if (!curve.steps.empty()) return curve;
  for (const Kind kind : summary_kinds_with(stat)) {
    curve = read_summaries(history, *find_reducer(kind), in_summaries(stat));
    if (!curve.steps.empty()) break;
  }
  return curve;
}

}  // namespace tensortap::detail
