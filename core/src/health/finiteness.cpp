#include "tensortap/core/health/finiteness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "tensortap/core/reducer.h"
#include "tensortap/core/small_float.h"
#include "tensortap/fingerprint.h"

namespace tensortap::detail {
namespace {

/// A statistic is also undefined for a sound cell, as is the ratio to a parameter of zeros.
bool is_spoiled(std::span<const double> cell, std::span<const double> empty) noexcept {
  return !std::ranges::equal(cell, empty, [](double number, double none) {
    return std::isfinite(number) || number == none;
  });
}

}  // namespace

bool is_named_like_mask(std::string_view name, Family family) noexcept {
  // By the last part alone, since the layers of a `mask_decoder` are no masks.
  const std::string_view last = name.substr(name.find_last_of("./:") + 1);
  return has_word(last, "mask") || has_word(last, "masks") ||
         (family == Family::input && has_word(last, "softmax"));
}

Finiteness finiteness_of(std::string_view name, Family family, const Stats& stats) noexcept {
  if (!has_nonfinite(stats)) return Finiteness::finite;
  if (stats.nan > 0) return Finiteness::broken;
  // The best value so far starts as an infinity, and so do an observer's bounds.
  if (family == Family::buffer || (is_logged(family) && has_word(name, "best"))) {
    return Finiteness::maybe_mask;
  }
  const bool could_mask = is_forward(family) || family == Family::other;
  if (!could_mask || stats.posinf > 0) return Finiteness::broken;
  // What hides everything is no mask, unless an operator is still building it.
  if (stats.neginf == stats.count) {
    return family == Family::op ? Finiteness::maybe_mask : Finiteness::broken;
  }
  if (is_named_like_mask(name, family)) return Finiteness::mask;
  return stats.zero + stats.neginf == stats.count ? Finiteness::additive : Finiteness::maybe_mask;
}

void MaskHistory::note(const Stats& stats) noexcept {
  if (!std::exchange(seen_, true)) began_infinite_ = has_nonfinite(stats);
  had_values_ = had_values_ || (!has_nonfinite(stats) && stats.zero < stats.count);
}

bool MaskHistory::excuses(Finiteness finiteness) const noexcept {
  if (finiteness == Finiteness::additive) return began_infinite_ || !had_values_;
  if (finiteness == Finiteness::maybe_mask) return began_infinite_;
  return finiteness != Finiteness::broken;
}

std::optional<double> overflow_limit(DType dtype) noexcept {
  if (dtype == DType::float16) return float16_value(0x7BFF);
  if (dtype == DType::bfloat16) return bfloat16_value(0x7F7F);
  if (dtype == DType::float32) return std::numeric_limits<float>::max();
  return std::nullopt;
}

Stats overall_stats(const SummaryArray& summary) {
  if (summary.kind == fingerprint_reducer.kind) {
    const Fingerprint print = fingerprint_of(summary);
    const auto finite = static_cast<double>(print.count - print.nonfinite);
    return {.count = print.count,
            .neginf = print.nonfinite,
            .mean = 0,
            .std = print.norm / std::sqrt(finite)};
  }
  Stats all;
  const Reducer* const reducer = find_reducer(summary.kind);
  if (reducer == nullptr || reducer->statistics.empty()) return all;
  for (std::size_t i = 0; i < summary.cell_count(); ++i) {
    const auto cell = summary.cell(i);
    if (reducer == &axis_stats_reducer) {
      all.merge(stats_of_cell(cell));
    } else if (const double value = reducer->statistics.front().read(cell);
               std::isfinite(value) || is_spoiled(cell, reducer->empty_cell)) {
      all.merge(stats_of_number(value));
    }
  }
  return all;
}

std::string describe_nonfinite(const Stats& stats, Kind kind) {
  const char* const lowest = kind == fingerprint_reducer.kind ? "non-finite" : "-inf";
  std::string text;
  for (const auto& [count, word] : {std::pair<std::uint64_t, const char*>(stats.nan, "NaN"),
                                    {stats.posinf, "+inf"},
                                    {stats.neginf, lowest}}) {
    if (count == 0) continue;
    if (count == stats.count) return fmt::format("is {}{}", count == 1 ? "" : "all ", word);
    text += fmt::format("{}{} {}", text.empty() ? "" : " and ", count, word);
  }
  return fmt::format("has {} among {} values", text, stats.count);
}

}  // namespace tensortap::detail
