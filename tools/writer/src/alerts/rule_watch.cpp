#include "alerts/rule_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensortap/core/reducer.h"
#include "tensortap/core/stat_field.h"

namespace tensortap::writer {
namespace {

using namespace detail;

constexpr int values_to_move = 10;

/// A rule's statistic in one record, which has a value for each index that its reducer kept.
struct RuleValues {
  std::string_view stat;  ///< empty for a number
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();

  void add(double value) noexcept {
    if (std::isnan(value)) return;
    least = std::min(least, value);
    most = std::max(most, value);
  }
};

RuleValues values_for(const AlertRule& rule, const Measurement& measured) {
  RuleValues values{rule.stat};
  if (const auto& summary = measured.summary) {
    const Reducer& reducer = *find_reducer(summary->kind);
    if (values.stat.empty()) values.stat = reducer.statistics.front().name;
    const Statistic* const statistic = reducer.find_statistic(values.stat);
    for (std::size_t i = 0; statistic != nullptr && i < summary->cell_count(); ++i) {
      values.add(statistic->read(summary->cell(i)));
    }
  } else if (values.stat.empty() && measured.stats.count == 1) {
    values.add(measured.stats.mean);
  } else {
    if (values.stat.empty()) values.stat = "rms";
    const auto field = std::ranges::find(stat_fields(), values.stat, &StatField::name);
    if (field != stat_fields().end()) values.add(field->read(measured.stats));
  }
  return values;
}

}  // namespace

/// A curve that has been constant has no spread, and rounding must not count as a change.
double RuleWatch::least_spread() const noexcept {
  return std::max(1e-3 * std::abs(baseline_.level()), std::numeric_limits<double>::min());
}

std::optional<std::string> RuleWatch::look(const AlertRule& rule, const Measurement& measured) {
  const RuleValues values = values_for(rule, measured);
  if (values.least > values.most) return std::nullopt;

  const double usual = baseline_.level();
  double deviations = 0;
  if (rule.deviations && std::isfinite(values.most)) {
    if (baseline_.is_learnt()) deviations = baseline_.deviations(values.most, least_spread());
    baseline_.learn(values.most, least_spread());
    values_astray_ = std::abs(deviations) > *rule.deviations ? values_astray_ + 1 : 0;
    if (values_astray_ == values_to_move) baseline_.move_to(values.most);
  }
  const bool above = rule.above && values.most > *rule.above;
  const bool below = rule.below && values.least < *rule.below;
  const bool astray = rule.deviations && std::abs(deviations) > *rule.deviations;
  if (!above && !below && !astray) {
    episodes_.note_absence();
    return std::nullopt;
  }
  if (!episodes_.is_new_at(measured.piece.step, false)) return std::nullopt;

  const std::string has = values.stat.empty() ? "is" : fmt::format("has {}", values.stat);
  if (above) return fmt::format("{} {:.4g}, above {:g}", has, values.most, *rule.above);
  if (below) return fmt::format("{} {:.4g}, below {:g}", has, values.least, *rule.below);
  return fmt::format("{} {:.4g}, more than {:g} deviations from the usual {:.4g}", has, values.most,
                     rule.deviations.value_or(0), usual);
}

}  // namespace tensortap::writer
