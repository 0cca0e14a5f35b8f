#include "alerts/name_watch.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

namespace tensortap::writer {
namespace {

using namespace detail;

// docs/alerts.md gives these numbers too.
constexpr int levels_to_learn = 10;
constexpr int steps_to_last = 10;
constexpr double gradient_leeway = 5;  // gradients vary more from batch to batch than activations
constexpr double faint_gradient = 1e-7;
constexpr double dead_share = 0.99;
constexpr double active_share = 0.9;
constexpr std::uint64_t fewest_units = 8;
constexpr std::uint64_t first_pause = 20;

/// Masks are also written as -1e4, -1e9 or the type's lowest value, beside ordinary numbers.
bool has_mask_fill(Family family, const Stats& stats) noexcept {
  return (family == Family::act || family == Family::input || family == Family::buffer) &&
         stats.min <= -9e3 && std::abs(stats.max) < -stats.min / 100;
}

bool is_near_limit(Family family, DType dtype, const Stats& stats) noexcept {
  // A GradScaler's aim is to bring these close to the limit.
  if (family == Family::act_grad && dtype == DType::float16) return false;
  const auto limit = overflow_limit(dtype);
  return limit && stats.absmax() >= *limit / 2 && !has_mask_fill(family, stats);
}

/// Biases are left out: in attention's keys and before a norm, their true gradient is zero.
bool is_faint(Family family, const Piece& piece, const Stats& stats, double largest) noexcept {
  return family == Family::grad && piece.shape.size() >= 2 &&
         stats.rms() < faint_gradient * largest;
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

void Peak::follow(double level) noexcept {
  value_ = value_ == 0 ? level : std::clamp(level, 0.995 * value_, 1.5 * value_);
}

NameWatch::NameWatch(std::string_view name) noexcept
    : family_(role_of(name).family), named_like_mask_(is_named_like_mask(name, family_)) {}

Troubles NameWatch::look(const Piece& piece, const Stats& stats, const Yardsticks& yardsticks) {
  const bool new_step = !seen_ || piece.step != step_;
  Troubles troubles;
  troubles[nonfinite] = is_nonfinite(piece.name.text, stats);
  seen_ = true;
  step_ = piece.step;
  ever_free_[nonfinite] = ever_free_[nonfinite] || !troubles[nonfinite];
  ongoing_[nonfinite] = ongoing_[nonfinite] && troubles[nonfinite];
  const bool is_float = piece.dtype >= DType::float16;
  if (has_nonfinite(stats) || !is_float || stats.count == 0 || named_like_mask_) return troubles;

  // A number that is no loss or norm may be anything, such as a step's duration.
  const bool means_size = family_ != Family::other || piece.kind == Kind::stats;
  if (is_gradient(family_)) {
    troubles[exploding_gradient] = has_jumped(stats, gradient_leeway * yardsticks.spike_factor);
  } else if (means_size && family_ != Family::optim) {  // which only echoes the gradients
    troubles[spike] = has_jumped(stats, yardsticks.spike_factor);
  }
  const bool faint = is_faint(family_, piece, stats, yardsticks.largest_gradient);
  const bool dead = looks_dead(piece, stats);
  troubles[vanishing_gradient] = lasts(faint_steps_, faint, new_step);
  troubles[dead_units] = lasts(dead_steps_, dead, new_step);
  troubles[near_limit] = means_size && is_near_limit(family_, piece.dtype, stats);

  ongoing_ &= troubles;
  Troubles signs = troubles;
  // Without a yardstick yet, a gradient is not known to be sound.
  signs[vanishing_gradient] = faint || yardsticks.largest_gradient == 0;
  signs[dead_units] = dead;
  ever_free_ |= ~signs;
  return troubles;
}

bool NameWatch::is_nonfinite(std::string_view name, const Stats& stats) noexcept {
  const Finiteness finiteness = finiteness_of(name, family_, stats);
  if (finiteness != Finiteness::maybe_mask) return finiteness == Finiteness::broken;
  always_infinite_ = always_infinite_ || !seen_;
  return !always_infinite_;
}

bool NameWatch::has_jumped(const Stats& stats, double factor) noexcept {
  const double level = stats.rms();
  // What starts at zero has no history until it moves.
  if (level == 0 || has_mask_fill(family_, stats)) return false;
  peak_before_ = peak_.value();
  const bool learning = levels_seen_ < levels_to_learn;
  const bool jumped = !learning && level > factor * peak_before_;
  if (learning) ++levels_seen_;
  if (learning || jumped) {
    peak_.jump_to(level);
  } else {
    peak_.follow(level);
  }
  return jumped;
}

bool NameWatch::looks_dead(const Piece& piece, const Stats& stats) noexcept {
  if (family_ != Family::act || piece.kind != Kind::stats || stats.count < fewest_units) {
    return false;
  }
  const double zeros = static_cast<double>(stats.zero) / static_cast<double>(stats.count);
  was_active_ = was_active_ || zeros < active_share;
  // One-hot and top-k outputs are sparse from the start.
  return stats.zero == stats.count || (was_active_ && zeros >= dead_share);
}

bool NameWatch::note_if_news(Trouble trouble, std::int64_t step) noexcept {
  const bool was_ongoing = ongoing_[trouble];
  ongoing_[trouble] = true;
  const std::uint64_t pause = distance(step, std::exchange(last_seen_[trouble], step));
  std::uint8_t& times = times_raised_[trouble];
  if (was_ongoing || (times > 0 && pause < first_pause << (times - 1U))) return false;
  if (times < 40) ++times;
  return true;
}

std::string NameWatch::describe(Trouble trouble, const Piece& piece, const Stats& stats,
                                const Yardsticks& yardsticks) const {
  const std::string_view name = piece.name.text;
  switch (trouble) {
    case nonfinite:
      return fmt::format("{} {}", name, describe_nonfinite(stats));
    case spike:
    case exploding_gradient:
      return fmt::format("{} jumped to {}{:.3g}, {:.3g} times its recent peak", name,
                         stats.count == 1 ? "" : "an rms of ", stats.rms(),
                         stats.rms() / peak_before_);
    case vanishing_gradient:
      return fmt::format(
          "{} has vanished: its rms is {:.3g}, against {:.3g} for the largest "
          "gradient",
          name, stats.rms(), yardsticks.largest_gradient);
    case dead_units:
      return fmt::format("{} stays at zero: {} of {} values", name, stats.zero, stats.count);
    case near_limit:
      return fmt::format("{} reached {:.5g}, and {} ends at {:.5g}", name, stats.absmax(),
                         to_string(piece.dtype), overflow_limit(piece.dtype).value_or(0));
  }
  return std::string(name);
}

}  // namespace tensortap::writer
