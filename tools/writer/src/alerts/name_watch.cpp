#include "alerts/name_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace tensortap::writer {
namespace {

using namespace detail;

// docs/internals/findings.md gives these numbers too.
constexpr int steps_to_last = 10;
constexpr double faint_gradient = 1e-7;
constexpr double dead_share = 0.99;
constexpr double active_share = 0.9;
constexpr std::uint64_t fewest_units = 8;

/// Biases are left out: in attention's keys and before a norm, their true gradient is zero.
bool is_faint(Family family, const Measurement& measured, double largest) noexcept {
  return family == Family::grad && measured.piece.shape.size() >= 2 &&
         measured.describes_tensor() && measured.stats.rms() < faint_gradient * largest;
}

bool lasts(std::uint8_t& steps, bool holds, bool new_step) noexcept {
  if (!holds) {
    steps = 0;
  } else if (new_step && steps < steps_to_last) {
    ++steps;
  }
  return steps == steps_to_last;
}

}  // namespace

NameWatch::NameWatch(const Piece& first) noexcept
    : family_(role_of(first.name.text).family),
      named_like_mask_(is_named_like_mask(first.name.text, family_)) {
  const bool reduced = first.kind != Kind::tensor;
  if (const auto type = curve_type_of(first.name.text, first.mode.text, first.shape, reduced)) {
    spikes_.emplace(*type);
  }
}

Symptoms NameWatch::look(const Measurement& measured, const Thresholds& thresholds) {
  const Piece& piece = measured.piece;
  const Stats& stats = measured.stats;
  const bool first = !std::exchange(seen_, true);
  const bool new_step = std::exchange(step_, piece.step) != piece.step || first;

  Symptoms symptoms;
  Troubles& troubles = symptoms.troubles;
  masks_.note(stats);
  troubles[nonfinite] = !masks_.excuses(finiteness_of(piece.name.text, family_, stats));
  if (troubles[nonfinite]) return symptoms;
  ever_free_[nonfinite] = true;
  episodes_[nonfinite].note_absence();

  const bool has_values = stats.posinf + stats.neginf < stats.count;
  const bool plain_mask = named_like_mask_ && !is_loss() && stats.min >= 0 && stats.max <= 1;
  if (piece.dtype < DType::float16 || !has_values || plain_mask) return symptoms;

  // Beside a mask's fill, only the maximum tells how large the real values are.
  const bool filled = has_mask_fill(piece.dtype, stats, first);
  if (filled && !std::exchange(was_filled_, true) && spikes_) spikes_.emplace(spikes_->type());
  if (spikes_) {
    const bool by_maximum = was_filled_ && (filled || stats.min > -stats.max * 100);
    const double size = is_loss() ? stats.mean : (by_maximum ? std::abs(stats.max) : stats.rms());
    symptoms.jump = spikes_->see(piece.step, size, thresholds.spike_factor);
    troubles[spike] = symptoms.jump && symptoms.jump->cause != Spike::Cause::hint;
  }

  const bool faint = is_faint(family_, measured, thresholds.largest_gradient);
  const bool dead = looks_dead(measured);
  troubles[vanishing_gradient] = lasts(faint_steps_, faint, new_step);
  troubles[dead_units] = lasts(dead_steps_, dead, new_step);
  // A GradScaler's aim is to bring float16 gradients close to the limit.
  const bool scaled = is_gradient(family_) && !is_model_state(family_) && !is_logged(family_) &&
                      piece.dtype == DType::float16;
  const auto limit = overflow_limit(piece.dtype);
  troubles[near_limit] = limit && !scaled && (spikes_ || !is_logged(family_)) &&
                         (filled ? stats.max : stats.absmax()) >= *limit / 2;

  for (std::size_t i = 0; i < trouble_count; ++i) {
    if (!troubles[i]) episodes_.at(i).note_absence();
  }
  Troubles signs = troubles;
  // With nothing to compare it to yet, a gradient is not known to be sound.
  signs[vanishing_gradient] = faint || thresholds.largest_gradient == 0;
  signs[dead_units] = dead;
  ever_free_ |= ~signs;
  return symptoms;
}

/// Masks are also written as -1e4, -1e9 or the type's lowest value, beside ordinary numbers. Any
/// other value that low is a real fall, unless the name has had it from the start.
bool NameWatch::has_mask_fill(DType dtype, const Stats& stats, bool first) noexcept {
  const bool could_mask = (is_forward(family_) || family_ == Family::buffer) && !is_loss();
  const bool far_below = stats.min <= -9e3 && std::abs(stats.max) < -stats.min / 100;
  if (!could_mask || !far_below) return false;
  if (first) first_fill_ = stats.min;
  const auto fills = {-1e4, -1e9, -overflow_limit(dtype).value_or(0), first_fill_};
  return (named_like_mask_ && stats.max == 0) || std::ranges::any_of(fills, [&](double fill) {
           return std::abs(stats.min - fill) <= -fill / 100;
         });
}

bool NameWatch::looks_dead(const Measurement& measured) noexcept {
  const Stats& stats = measured.stats;
  if (family_ != Family::act || named_like_mask_ || !measured.describes_tensor() ||
      stats.count < fewest_units) {
    return false;
  }
  const double zeros = static_cast<double>(stats.zero) / static_cast<double>(stats.count);
  was_active_ = was_active_ || zeros < active_share;
  // One-hot and top-k outputs are sparse from the start.
  return stats.zero == stats.count || (was_active_ && zeros >= dead_share);
}

std::string_view NameWatch::type_of(Trouble trouble) const noexcept {
  constexpr std::array<std::string_view, trouble_count> types{
      "nonfinite", "spike", "vanishing_gradient", "dead_units", "near_limit"};
  return trouble == spike && is_gradient(family_) ? "exploding_gradient" : types[trouble];
}

std::string NameWatch::describe(Trouble trouble, const Symptoms& symptoms,
                                const Measurement& measured, const Thresholds& thresholds) {
  const Stats& stats = measured.stats;
  const DType dtype = measured.piece.dtype;
  switch (trouble) {
    case nonfinite:
      return describe_nonfinite(stats, measured.piece.kind);
    case spike: {
      const Spike jump = symptoms.jump.value_or(Spike());
      return jump.describe(stats.count > 1 && jump.value == stats.rms() ? "an rms of " : "");
    }
    case vanishing_gradient:
      return fmt::format("has vanished: its rms is {:.3g}, against {:.3g} for the largest gradient",
                         stats.rms(), thresholds.largest_gradient);
    case dead_units:
      return fmt::format("stays at zero: {} of {} values", stats.zero, stats.count);
    case near_limit:
      return fmt::format("reached {:.5g}, and {} ends at {:.5g}", stats.absmax(), to_string(dtype),
                         overflow_limit(dtype).value_or(0));
  }
  return {};
}

}  // namespace tensortap::writer
