#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "query/huge_pages.h"
#include "tensortap/storage/replacements.h"

namespace tensortap::detail {

/// One value for each step, in step order.
template <typename Value>
struct StepValues {
  std::vector<std::int64_t> steps;
  std::vector<Value> values;

  void reserve(std::size_t count) {
    reserve_huge(steps, count);
    reserve_huge(values, count);
  }
  void add(std::int64_t step, const Value& value) {
    steps.push_back(step);
    values.push_back(value);
  }
  [[nodiscard]] bool has(std::int64_t step) const {
    return !steps.empty() && std::ranges::binary_search(steps, step);
  }
};

/// Every step of either. Where both have one, `a`'s value.
template <typename Value>
StepValues<Value> unite(StepValues<Value> a, StepValues<Value> b) {
  if (a.steps.empty()) return b;
  if (b.steps.empty()) return a;
  StepValues<Value> both;
  both.reserve(a.steps.size() + b.steps.size());
  std::size_t j = 0;
  for (std::size_t i = 0; i < a.steps.size(); ++i) {
    for (; j < b.steps.size() && b.steps[j] <= a.steps[i]; ++j) {
      if (b.steps[j] < a.steps[i]) both.add(b.steps[j], b.values[j]);
    }
    both.add(a.steps[i], a.values[i]);
  }
  for (; j < b.steps.size(); ++j) both.add(b.steps[j], b.values[j]);
  return both;
}

/// Gives each step `reduce(its points that are not replaced)`, unless that is nothing.
/// `read(visit)` shows `visit` one name's points, a batch at a time in the order of storing. While
/// steps rise, this holds the points of one step only; otherwise it starts again.
template <typename Value, typename Read, typename Reduce>
StepValues<Value> reduce_by_step(const Read& read, std::size_t likely_steps, const Reduce& reduce) {
  StepValues<Value> result;
  std::vector<Point> pending;
  bool ordered = true;
  const auto emit = [&](std::span<const Point> points) {
    if (const std::optional<Value> value = reduce(points)) result.add(points.front().step, *value);
  };
  const auto finish_step = [&] {
    drop_replaced(pending);
    if (!pending.empty()) emit(pending);
    pending.clear();
  };
  const auto take = [&](std::span<const Point> points) {
    if (result.steps.capacity() == 0) result.reserve(likely_steps);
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
  read(take);
  if (!ordered) {
    std::vector<Point> all;
    read([&](std::span<const Point> points) {
      all.insert(all.end(), points.begin(), points.end());
    });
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
