#include <algorithm>
#include <array>

#include "tensortap/core/reducer.h"

namespace tensortap {
namespace detail {

std::span<const Reducer* const> reducers() noexcept {
  static constexpr std::array all{
      &stats_reducer,       &histogram_reducer, &axis_stats_reducer,    &moments_reducer,
      &fingerprint_reducer, &maximum_reducer,   &weighted_mean_reducer, &norm_ratio_reducer,
  };
  return all;
}

const Reducer* find_reducer(Kind kind) noexcept {
  const auto all = reducers();
  const auto found = std::ranges::find(all, kind, &Reducer::kind);
  return found == all.end() ? nullptr : *found;
}

const Statistic* Reducer::find_statistic(std::string_view statistic) const noexcept {
  const auto found = std::ranges::find(statistics, statistic, &Statistic::name);
  return found == statistics.end() ? nullptr : &*found;
}

std::optional<Kind> parse_kind(std::string_view name) noexcept {
  if (name == to_string(Kind::tensor)) return Kind::tensor;
  const auto all = reducers();
  const auto found = std::ranges::find(all, name, &Reducer::name);
  return found == all.end() ? std::nullopt : std::optional((*found)->kind);
}

}  // namespace detail

std::string_view to_string(Kind kind) noexcept {
  if (kind == Kind::tensor) return "tensor";
  const detail::Reducer* reducer = detail::find_reducer(kind);
  return reducer == nullptr ? "unknown" : reducer->name;
}

}  // namespace tensortap
