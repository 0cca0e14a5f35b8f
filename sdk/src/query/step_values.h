#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "history/attempt_view.h"
#include "query/huge_pages.h"

namespace tensortap::detail {

/// One value for each step, in step order.
template <typename Value>
struct StepValues {
  std::vector<std::int64_t> steps;
  std::vector<Value> values;

  void reserve(std::size_t count) {
    steps.reserve(count);
    values.reserve(count);
    prefer_huge_pages(steps.data(), count * sizeof(std::int64_t));
    prefer_huge_pages(values.data(), count * sizeof(Value));
  }
  void add(std::int64_t step, const Value& value) {
    steps.push_back(step);
    values.push_back(value);
  }
  [[nodiscard]] bool has(std::int64_t step) const {
    return std::ranges::binary_search(steps, step);
  }
};

/// Every step of either. Where both have one, `combine(a's value, b's value)`.
template <typename Value, typename Combine>
StepValues<Value> unite(StepValues<Value> a, StepValues<Value> b, Combine combine) {
  if (a.steps.empty()) return b;
  if (b.steps.empty()) return a;
  StepValues<Value> both;
  both.reserve(a.steps.size() + b.steps.size());
  std::size_t j = 0;
  for (std::size_t i = 0; i < a.steps.size(); ++i) {
    for (; j < b.steps.size() && b.steps[j] < a.steps[i]; ++j) both.add(b.steps[j], b.values[j]);
    const bool shared = j < b.steps.size() && b.steps[j] == a.steps[i];
    both.add(a.steps[i], shared ? combine(a.values[i], b.values[j++]) : a.values[i]);
  }
  for (; j < b.steps.size(); ++j) both.add(b.steps[j], b.values[j]);
  return both;
}

/// The points of one name and mode in one series.
struct PointSource {
  AttemptView& view;
  Series series;
  const Selection& selection;
  unsigned words = 0;  ///< a bit for each word of Point::body that is needed
  FaultVisitor on_fault{};

  /// Visits them a batch at a time, in the order of storing.
  void read(const std::function<void(std::span<const Point>)>& visit) const;
  /// A cheap upper bound for all but the open segment.
  [[nodiscard]] std::size_t likely_steps() const;
};

/// Removes the points of one step that a later one hides.
void drop_hidden(std::vector<Point>& points);

/// Gives each step `reduce(its visible points)`, unless that is nothing. While steps rise, it
/// holds the points of one step at a time.
template <typename Value, typename Reduce>
StepValues<Value> reduce_by_step(const PointSource& source, Reduce reduce) {
  StepValues<Value> result;
  std::vector<Point> pending;
  bool ordered = true;
  const auto emit = [&](std::span<const Point> points) {
    if (const std::optional<Value> value = reduce(points)) result.add(points.front().step, *value);
  };
  const auto finish_step = [&] {
    drop_hidden(pending);
    if (!pending.empty()) emit(pending);
    pending.clear();
  };
  const auto take = [&](std::span<const Point> points) {
    if (result.steps.capacity() == 0) {
      result.reserve(source.likely_steps());
    }
    for (std::size_t i = 0; ordered && i < points.size(); ++i) {
      const Point& point = points[i];
      if (!pending.empty() && pending.back().step != point.step) {
        ordered = pending.back().step < point.step;
        finish_step();
      }
      if (pending.empty() && i + 1 < points.size() && points[i + 1].step > point.step) {
        emit({&point, 1});
      } else {
        pending.push_back(point);
      }
    }
  };
  source.read(take);
  if (!ordered) {
    std::vector<Point> all;
    source.read([&](auto points) { all.insert(all.end(), points.begin(), points.end()); });
    std::ranges::stable_sort(all, {}, &Point::step);
    result = {};
    pending.clear();
    ordered = true;
    take(all);
  }
  finish_step();
  if (result.steps.size() < result.steps.capacity() / 4) {
    result.steps.shrink_to_fit();
    result.values.shrink_to_fit();
  }
  return result;
}

}  // namespace tensortap::detail
