#include "analysis/spike/changes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "analysis/spike/departure.h"
#include "analysis/spike/recent_curves.h"
#include "history/history.h"

namespace tensortap::detail {
namespace {

constexpr std::uint64_t stride_growth = 8;
constexpr std::uint64_t longest_stride = 4096;
/// Early in training, sizes grow and shrink like a power of the step.
constexpr double healthy_power = 3;

// Heights are logarithms: 0.1 is a rise of 10%, 0.4 of 50%, 0.7 of two times and 1.6 of five.
constexpr Sensitivity for_sizes{6, 0.1, 0.7};
constexpr Sensitivity for_gradients{6, 0.4, 1.1};
constexpr Sensitivity for_losses{5, 0.1, 0.2};
constexpr Sensitivity for_the_spike{3.5, 0.05, 0.2, false};
constexpr Sensitivity for_one_update{5, 1.6, 3, false};
constexpr Sensitivity for_all_updates{6, 0.4, 0.7, false};

std::optional<Clue> clue_in(std::span<const RecentPoint> curve, const Sensitivity& sensitivity,
                            double power = healthy_power) {
  // What starts at zero has no history until it moves.
  while (!curve.empty() && curve.front().size == 0) curve = curve.subspan(1);
  double unit = 0;  // for a curve that has no logarithm
  if (std::ranges::any_of(curve, [](const RecentPoint& point) { return point.size < 0; })) {
    for (const RecentPoint& point : curve.first(curve.size() / 2))
      unit = std::max(unit, std::abs(point.size));
  }
  std::vector<double> heights;
  std::vector<double> healthy;
  for (const RecentPoint& point : curve) {
    const auto age = std::max(static_cast<double>(point.step), static_cast<double>(healthy.size()));
    healthy.push_back(power * std::log1p(age));
    heights.push_back(unit > 0 ? std::asinh(point.size / unit)
                               : std::log(std::max(point.size, 1e-45)));
  }
  const auto departure = find_departure(heights, healthy, sensitivity);
  if (!departure) return std::nullopt;

  const RecentPoint& first = curve[departure->began];
  Clue clue;
  clue.step = first.step;
  clue.call = first.call;
  clue.measure = first.stats.count == 1 ? "value" : "rms";
  clue.usual = unit > 0 ? std::sinh(departure->usual) * unit : std::exp(departure->usual);
  clue.value = curve[departure->furthest].size;
  clue.deviations = departure->deviations;
  clue.gradual = departure->gradual;
  clue.lasting = departure->lasting;
  clue.previous_step = curve[departure->began - 1].step;
  if (first.calls > 1 && first.least - clue.usual < (first.size - clue.usual) / 4) {
    clue.among_calls = first.calls;
  } else {
    clue.call = 0;
  }
  return clue;
}

/// Statistics do not hold a parameter's update, but its extremes, mean and deviation shift in
/// proportion to it.
std::vector<RecentPoint> shifts_of(std::span<const RecentPoint> parameter) {
  std::vector<RecentPoint> shifts;
  for (std::size_t i = 1; i < parameter.size(); ++i) {
    double shift = 0;
    for (const auto member : {&Stats::min, &Stats::max, &Stats::mean, &Stats::std}) {
      const double change = std::abs(parameter[i].stats.*member - parameter[i - 1].stats.*member);
      if (!std::isnan(change)) shift += change;
    }
    if (shift > 0) shifts.push_back({.step = parameter[i].step, .size = shift});
  }
  return shifts;
}

/// The geometric mean of the parameters' shifts, which is far steadier than any one of them.
class MeanShift {
 public:
  void add(std::span<const RecentPoint> shifts) {
    for (const RecentPoint& point : shifts) {
      auto& [sum, count] = by_step_[point.step];
      sum += std::log(point.size);
      most_ = std::max(most_, ++count);
    }
  }

  [[nodiscard]] std::vector<RecentPoint> curve() const {
    std::vector<RecentPoint> points;
    for (const auto& [step, total] : by_step_) {
      if (2 * total.second <= most_) continue;
      points.push_back({.step = step, .size = std::exp(total.first / total.second)});
    }
    return points;
  }

 private:
  std::map<std::int64_t, std::pair<double, int>> by_step_;
  int most_ = 0;
};

class ChangeSearch {
 public:
  ChangeSearch(Changes& out, std::string_view spike) : out_(out), spike_(spike) {
    for (const StepTensor& tensor : out.tensors) in_step_.try_emplace(tensor.name, &tensor);
  }

  /// Returns whether a longer view could add anything.
  bool look(const RecentCurves& curves, std::uint64_t stride) {
    const bool seeks_spike = !spike_.empty() && !found_.contains(spike_);
    bool has_short_curves = false;
    MeanShift mean_shift;
    for (const auto& [name, curve] : curves) {
      if (found_.contains(name) || (judged_.contains(name) && !seeks_spike)) continue;
      if (curve.size() < 2 * fewest_points_to_depart) has_short_curves = true;
      if (curve.size() < fewest_points_to_depart) continue;
      judged_.insert(name);
      const bool is_current = steps_between(curve.back().step, out_.step) < 4 * stride;
      std::optional<Clue> clue =
          clue_in(curve, sensitivity_of(name), names_a_loss(name) ? 0 : healthy_power);
      // With longer strides, the points are the largest values and not the last.
      if (role_of(name).family == Family::param && stride == 1) {
        const std::vector<RecentPoint> shifts = shifts_of(curve);
        mean_shift.add(shifts);
        if (!clue) {
          clue = clue_in(shifts, for_one_update);
          if (clue) clue->measure = "update";
        }
      }
      if (clue && (is_current || clue->gradual)) add(name, std::move(*clue));
    }
    if (!out_.updates) out_.updates = clue_in(mean_shift.curve(), for_all_updates);
    return has_short_curves || (!spike_.empty() && !found_.contains(spike_));
  }

  void finish() {
    std::ranges::sort(out_.clues, {}, [&](const Clue& clue) {
      const auto [stage, place] = moment_of(clue.name);
      return std::tuple(clue.step, stage, place, clue.name);
    });
    for (const std::string& name : judged_) out_.judged.push_back(role_of(name).family);
    const auto first = std::ranges::find_if(out_.tensors, [&](const StepTensor& tensor) {
      return is_forward(tensor.family) && judged_.contains(tensor.name);
    });
    if (first != out_.tensors.end()) out_.first_output = first->name;
  }

 private:
  [[nodiscard]] bool names_a_loss(std::string_view name) const {
    const auto tensor = in_step_.find(name);
    return tensor == in_step_.end() ? role_of(name).family == Family::loss
                                    : is_loss(name, tensor->second->shape);
  }

  [[nodiscard]] Sensitivity sensitivity_of(std::string_view name) const {
    if (name == spike_) return for_the_spike;
    const Family family = role_of(name).family;
    if (is_gradient(family) || family == Family::optim) return for_gradients;
    return names_a_loss(name) ? for_losses : for_sizes;
  }

  [[nodiscard]] std::pair<Stage, std::uint32_t> moment_of(std::string_view name) const {
    const auto tensor = in_step_.find(name);
    if (tensor == in_step_.end()) return {stage_of(role_of(name).family), UINT32_MAX};
    return {tensor->second->stage, tensor->second->place};
  }

  void add(const std::string& name, Clue clue) {
    clue.name = name;
    clue.family = role_of(name).family;
    clue.is_loss = names_a_loss(name);
    found_.insert(name);
    out_.clues.push_back(std::move(clue));
  }

  Changes& out_;
  std::string_view spike_;
  std::map<std::string_view, const StepTensor*> in_step_;
  std::set<std::string, std::less<>> judged_;
  std::set<std::string, std::less<>> found_;
};

}  // namespace

double Clue::factor() const noexcept {
  const double size = std::abs(ratio());
  return std::max(size, 1 / size);
}

double Changes::strength() const {
  double most = clues.empty() ? 0 : 1;
  for (const Clue& clue : clues) {
    if (clue.is_loss || is_forward(clue.family)) most = std::max(most, std::abs(clue.deviations));
  }
  return most;
}

Changes find_changes(StepReader& steps, const Query& query, std::int64_t step,
                     std::int64_t first_step, std::string_view spike) {
  History history(steps.reader(), query);
  Changes changes{.query = query, .step = step, .tensors = steps.read(history, query, step)};
  std::erase_if(changes.tensors, [](const StepTensor& tensor) { return tensor.superseded; });
  if (changes.tensors.empty()) return changes;
  ChangeSearch search(changes, spike);
  for (std::uint64_t stride = 1; stride <= longest_stride; stride *= stride_growth) {
    const bool wants_more =
        search.look(read_recent_curves(steps, history, query, step, stride), stride);
    if (!wants_more || steps_before(step, recent_points * stride) < first_step) break;
  }
  search.finish();
  return changes;
}

}  // namespace tensortap::detail
