#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "tensortap/core/tensor_role.h"
#include "tensortap/record.h"
#include "tensortap/storage/name_index.h"

// How the calls of one step merge. A Point here is a number if it has Row::scalar, and else Stats.
namespace tensortap::detail {

/// `like`, with `stats` in place of what it held.
inline Point with_stats(Point like, const Stats& stats) noexcept {
  like.tag &= ~std::uint64_t{Row::scalar};
  like.body = std::bit_cast<decltype(like.body)>(stats);
  return like;
}

inline Stats stats_of(const Point& point) noexcept {
  return point.has(Row::scalar) ? stats_of_number(point.value()) : point.stats();
}

/// The value of a tensor of one element, which its statistics give too.
inline std::optional<double> number_of(const Point& point) noexcept {
  if (point.has(Row::scalar)) return point.value();
  const Stats stats = point.stats();
  if (stats.count != 1) return std::nullopt;
  if (stats.nan > 0) return std::numeric_limits<double>::quiet_NaN();
  if (stats.posinf + stats.neginf > 0) return stats.posinf > 0 ? HUGE_VAL : -HUGE_VAL;
  return stats.min;
}

/// The norm of two tensors together. `hypot` alone would let an infinity hide a NaN.
inline double join_norms(double a, double b) noexcept {
  return std::isnan(a + b) ? a + b : std::hypot(a, b);
}

inline Stats stats_of_calls(std::span<const Point> calls) noexcept {
  Stats total = stats_of(calls.front());
  for (const Point& call : calls.subspan(1)) total.merge(stats_of(call));
  return total;
}

/// The mean or, of norms, the root of the summed squares. Nothing unless each call is a number.
inline std::optional<double> number_of_calls(std::span<const Point> calls, bool norms) noexcept {
  if (calls.size() == 1) return number_of(calls.front());
  long double sum = 0;
  for (const Point& call : calls) {
    const std::optional<long double> number = number_of(call);
    if (!number) return std::nullopt;
    sum += norms ? *number * *number : *number;
  }
  return static_cast<double>(norms ? std::sqrt(sum) : sum / static_cast<long double>(calls.size()));
}

/// Adds `next`, which is no tensor, to a record of the same kind.
void merge_records(Record& into, const Record& next);

}  // namespace tensortap::detail
