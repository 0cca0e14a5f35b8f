#include "analysis/diff/suspect.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace tensortap::detail {
namespace {

/// How much a sound layer may magnify the error that it is given.
constexpr double most_gain = 8;

/// The relative error that one layer's rounding explains. Narrow types are summed in float32, so
/// only their results are rounded.
double layer_rounding(DType dtype) noexcept {
  using enum DType;
  if (!is_float(dtype)) return 0;
  if (dtype == float64 || dtype == complex128) return 64 * 0x1p-53;
  if (dtype == float32 || dtype == complex64) return 64 * 0x1p-24;
  if (dtype == float16 || dtype == complex32) return 3 * 0x1p-11;
  return dtype == bfloat16 ? 3 * 0x1p-8 : 3 * 0x1p-4;
}

double layer_rounding(const ComparedPair& pair) noexcept {
  // A Python number is a double, whatever it was computed in.
  const double least = is_logged(pair.a->family) ? layer_rounding(DType::float32) : 0;
  return std::max({layer_rounding(pair.a->dtype), layer_rounding(pair.b->dtype), least,
                   pair.error.lossy ? 0.06 : 0});
}

/// What holds for a whole step.
struct StepScales {
  double rounding = 0;  ///< under autocast, a float32 tensor has been through narrower ones
  double usual_gradient = 0;
  bool has_parameters = false;
  bool has_tensors = false;

  explicit StepScales(std::span<const ComparedPair> step) {
    std::vector<double> gradients;
    for (const ComparedPair& pair : step) {
      const Family family = pair.a->family;
      if (element_size(pair.a->dtype) > 1 && element_size(pair.b->dtype) > 1) {
        rounding =
            std::max({rounding, layer_rounding(pair.a->dtype), layer_rounding(pair.b->dtype)});
      }
      if ((family == Family::grad || family == Family::final_grad) && pair.error.rms > 0) {
        gradients.push_back(pair.error.rms);
      }
      has_parameters = has_parameters || family == Family::param;
      has_tensors = has_tensors || family != Family::other;
    }
    if (gradients.empty()) return;
    const auto middle = gradients.begin() + static_cast<std::ptrdiff_t>(gradients.size() / 2);
    std::ranges::nth_element(gradients, middle);
    usual_gradient = *middle;
  }
};

}  // namespace

SuspectSearch::SuspectSearch(const DiffOptions& options)
    : least_allowance_(options.rtol > DiffOptions().rtol ? options.rtol : 0) {}

std::optional<SuspectSearch::Found> SuspectSearch::look(std::span<const ComparedPair> step) {
  if (step.empty() || worst_so_far_ > 1) return std::nullopt;  // too far apart to tell more
  const StepScales scales(step);
  const std::int64_t number = step.front().a->step;
  const std::optional<std::int64_t> last = std::exchange(last_step_, number);
  // Training magnifies an error from step to step, without bound in steps that were not recorded.
  const bool has_parted = worst_so_far_ > 0;
  const bool drifted = has_parted && last && steps_between(*last, number) > 1;
  if (drifted && !scales.has_parameters) return std::nullopt;

  // Where a slope or an update jumps with the sign of a value, as ReLU's and Adam's do, an error of
  // e flips a share of e of them, which makes an error of sqrt(e).
  double incoming = std::sqrt(worst_so_far_);
  double before_backward = worst_so_far_;
  for (const ComparedPair& pair : step) {
    const StepTensor& a = *pair.a;
    double error = pair.error.relative;
    if (error == 0) continue;
    const bool is_number = a.shape.empty() || (a.shape.size() == 1 && a.shape[0] == 1);
    // Durations differ in any two runs, and a mask's fill depends on its dtype.
    if (a.family == Family::scaler ||
        (a.family == Family::other && is_number && scales.has_tensors) ||
        (is_forward(a.family) && is_float(a.dtype) && is_named_like_mask(a.name, Family::act))) {
      continue;
    }
    const std::string_view owner = role_of(a.name).owner;
    const double rounding = std::max({scales.rounding, layer_rounding(pair), least_allowance_});
    double allowed = rounding + (most_gain * incoming);
    if (!is_float(a.dtype) && !is_float(pair.b->dtype)) {
      // Rounding can change what argmax picks, but not the batch.
      const bool is_batch = a.family == Family::input && owner == root_module && a.call == 0;
      if (incoming > 0 && !is_batch) continue;
      allowed = 0;
    } else if (a.stage == Stage::state ||
               (a.stage == Stage::update && a.family != Family::final_grad)) {
      const auto gradient = gradient_errors_.find(owner);
      const bool knows_gradient = gradient != gradient_errors_.end();
      // A bias whose true gradient is zero is moved by the rounding alone, and changes nothing.
      if (knows_gradient ? gradient->second > 0.5 : has_parted && a.shape.size() < 2) continue;
      if (knows_gradient) allowed += 4 * std::sqrt(gradient->second);
      if (drifted) allowed = std::max(allowed, error);
    } else if (is_gradient(a.family) || is_number || a.family == Family::buffer) {
      allowed += 2 * std::sqrt(before_backward);
    }
    if (is_gradient(a.family) && is_model_state(a.family)) {
      double& worst = gradient_errors_[owner];
      worst = std::max(worst, error);
      if (pair.error.rms < scales.usual_gradient) {
        error = pair.error.rms > 0 ? error * pair.error.rms / scales.usual_gradient : 0;
      }
    }
    if (error > allowed) {
      return Found{&pair,
                   fmt::format("Its relative error is {}{:.2g}, where rounding and the errors "
                               "before it explain {:.2g}.",
                               pair.error.estimated ? "about " : "", pair.error.relative, allowed)};
    }
    incoming = std::max(incoming, error);
    worst_so_far_ = std::max(worst_so_far_, error);
    if (a.stage <= Stage::loss) before_backward = std::max(before_backward, error);
  }
  return std::nullopt;
}

}  // namespace tensortap::detail
