#include "analysis/spike/recent_curves.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "query/record_loading.h"
#include "tensortap/core/call_record.h"

namespace tensortap::detail {
namespace {

constexpr std::uint64_t most_bytes_for_curves = std::uint64_t{1} << 30U;
constexpr std::size_t most_steps_of_tensors = 60;

class CurveCollector {
 public:
  CurveCollector(std::int64_t step, std::uint64_t stride) : step_(step), stride_(stride) {}

  void add(const ScannedRecord& record, const Stats& stats) {
    // Masked scores have finite values too.
    if (stats.nan + stats.posinf > 0 || stats.neginf == stats.count) return;
    const bool signed_size = stats.count == 1 || role_of(record.name).family == Family::loss;
    const double size = signed_size ? stats.mean : stats.rms();
    auto curve = curves_.find(record.name);
    if (curve == curves_.end()) curve = curves_.try_emplace(std::string(record.name)).first;
    const RecentPoint own{record.step, record.call, 1, size, size, stats};
    const auto [found, is_new] =
        curve->second.try_emplace(steps_between(record.step, step_) / stride_, own);
    if (is_new) return;
    const RecentPoint earlier = found->second;
    if (size > earlier.size) found->second = own;
    found->second.calls = std::max(earlier.calls, record.call + 1);
    found->second.least = std::min(earlier.least, size);
  }

  [[nodiscard]] std::set<std::string, std::less<>> names() const {
    const auto keys = std::views::keys(curves_);
    return {keys.begin(), keys.end()};
  }

  RecentCurves finish() {
    RecentCurves result;
    for (const auto& [name, points] : curves_) {
      std::vector<RecentPoint>& curve = result[name];
      for (const auto& [age, point] : std::views::reverse(points)) curve.push_back(point);
    }
    return result;
  }

 private:
  std::int64_t step_;
  std::uint64_t stride_;
  std::map<std::string, std::map<std::uint64_t, RecentPoint>, std::less<>> curves_;
};

/// The earliest step from which the tensors fit the limits.
std::int64_t first_step_to_load(const std::map<std::int64_t, std::uint64_t>& bytes_by_step) {
  std::int64_t first = INT64_MAX;
  std::uint64_t total = 0;
  for (const auto& [step, bytes] :
       std::views::reverse(bytes_by_step) | std::views::take(most_steps_of_tensors)) {
    total += bytes;
    if (total > most_bytes_for_curves) break;
    first = step;
  }
  return first;
}

}  // namespace

RecentCurves read_recent_curves(StepReader& steps, History& history, Query query, std::int64_t step,
                                std::uint64_t stride) {
  query.start = steps_before(step, (recent_points * stride) - 1);
  query.stop = stop_after(step);
  CurveCollector collector(step, stride);
  // One name's curve comes from one kind of record: the cheapest that it has.
  const auto for_new_names = [&](std::optional<Kind> kind, const auto& visit) {
    const auto known = collector.names();
    query.kind = kind;
    const auto visit_new = [&](const ScannedRecord& record) {
      if (!record.superseded && !known.contains(record.name) && !is_call_record(record.name)) {
        visit(record);
      }
    };
    scan(history, "*", query, visit_new, steps.on_damage());
  };
  const auto load = [&](const ScannedRecord& record) {
    try {
      const std::optional<Record> loaded = record.load();
      if (loaded && loaded->summary) collector.add(record, overall_stats(*loaded->summary));
      if (loaded && loaded->kind == Kind::tensor) collector.add(record, stats_of(*loaded));
    } catch (const DamageError& error) {
      steps.on_damage()(error);
    }
  };

  std::set<Kind> summary_kinds;
  for_new_names(std::nullopt, [&](const ScannedRecord& record) {
    if (record.stats) collector.add(record, *record.stats);
    if (record.value) collector.add(record, stats_of_number(*record.value));
    if (is_summary(record.kind)) summary_kinds.insert(record.kind);
  });
  for (const Kind kind : summary_kinds) for_new_names(kind, load);

  std::map<std::int64_t, std::uint64_t> bytes_by_step;
  for_new_names(Kind::tensor, [&](const ScannedRecord& record) {
    bytes_by_step[record.step] +=
        TensorView{.dtype = record.dtype, .shape = record.shape}.byte_count();
  });
  query.start = first_step_to_load(bytes_by_step);
  if (query.start <= step) for_new_names(Kind::tensor, load);
  return collector.finish();
}

}  // namespace tensortap::detail
