#include "alerts/alerter.h"

#include <cstring>
#include <utility>

#include "tensortap/core/glob.h"
#include "tensortap/core/tensor_copy.h"

namespace tensortap::writer {
namespace {

using namespace detail;

constexpr std::uint64_t bytes_per_watch = 256;

std::optional<Stats> stats_in(const Piece& piece) noexcept {
  if (piece.kind == Kind::stats) {
    Stats stats;
    std::memcpy(&stats, piece.bytes.data(), sizeof stats);
    return stats;
  }
  const std::size_t size = element_size(piece.dtype);
  if (piece.kind != Kind::tensor || piece.layout != Layout::dense || piece.total_size != size ||
      piece.bytes.size() != size) {
    return std::nullopt;
  }
  double number = 0;
  widen(piece.dtype, piece.bytes.data(), {&number, 1});
  return stats_of_number(number);
}

}  // namespace

Alerter::Alerter(const std::filesystem::path& attempt, const Settings& settings)
    : settings_(settings),
      log_(attempt),
      yardsticks_{.spike_factor = static_cast<double>(settings.alerts_spike_factor)} {}

void Alerter::see(std::uint64_t position, const Piece& piece) noexcept {
  if (!settings_.alerts_enabled || position < next_position_) return;
  next_position_ = position + 1;
  try {
    if (const auto stats = stats_in(piece)) examine(piece, *stats);
  } catch (const std::exception&) {
    // Out of memory: this record raises nothing.
  }
}

std::vector<Alert> Alerter::settle(Moment moment) noexcept {
  try {
    // With float16, only the next step tells whether an unseen scaler has skipped this one.
    const bool no_verdict_comes = moment == Moment::end
                                      ? suspect_ && suspect_->latest_step == gradient_step_
                                      : moment == Moment::flush && !has_float16_;
    if (!scale_ && no_verdict_comes) convict();
    log_.save(next_position_, moment != Moment::commit);
    return log_.take_new();
  } catch (const std::exception&) {
    return {};
  }
}

void Alerter::examine(const Piece& piece, const Stats& stats) {
  has_float16_ = has_float16_ || piece.dtype == DType::float16;
  if (piece.name.text == scaler_scale || piece.name.text == scaler_skipped) {
    hear_scaler(piece, stats.mean);
    return;
  }
  NameWatch* const watch = watch_of(piece);
  if (watch == nullptr) return;
  const Family family = watch->family();
  track_steps(piece);
  if (is_gradient(family)) track_gradients(family, piece, stats);

  const Troubles troubles = watch->look(piece, stats, yardsticks_);
  if (watch == spoiled_parameter_ && !troubles[nonfinite]) spoiled_parameter_ = nullptr;
  if (troubles.none()) return;
  if (troubles[nonfinite] && is_gradient(family) &&
      (scale_ || has_float16_ || !past_first_backward_)) {
    suspect(*watch, piece, stats);
    return;
  }
  for (std::size_t i = 0; i < troubles.size(); ++i) {
    const auto trouble = static_cast<Trouble>(i);
    if (!troubles[i] || !is_news(*watch, trouble, piece.step)) continue;
    if (trouble == nonfinite) convict();  // it came first, and has done harm
    log_.add(alert_for(*watch, trouble, piece, stats),
             trouble == nonfinite && spoiled_parameter_ != nullptr);
  }
  if (troubles[nonfinite] && family == Family::param) spoiled_parameter_ = watch;
}

NameWatch* Alerter::watch_of(const Piece& piece) {
  const std::uint64_t key = (std::uint64_t{piece.mode.id} << 32U) | piece.name.id;
  auto found = watches_.find(key);
  if (found == watches_.end()) {
    if (watches_.size() >= settings_.writer_memory_limit / 4 / bytes_per_watch) return nullptr;
    found = watches_.try_emplace(key).first;
    if (!glob_match_any(settings_.alerts_ignore, piece.name.text)) {
      found->second.emplace(piece.name.text);
    }
  }
  return found->second ? &*found->second : nullptr;
}

void Alerter::hear_scaler(const Piece& piece, double value) {
  if (piece.name.text == scaler_scale) {
    scale_ = value;
  } else if (value != 0 && scale_.value_or(2) > 1) {  // at 1, the scale is not what overflows
    suspect_.reset();
    skipped_step_ = piece.step;
  } else {
    convict();
  }
}

/// A scaler's numbers come at the end of a step, so a step that ends without them had none.
void Alerter::track_steps(const Piece& piece) {
  if (!gradient_step_ || piece.step == *gradient_step_) return;
  past_first_backward_ = true;
  if (!scale_ && !has_float16_) convict();
}

void Alerter::track_gradients(Family family, const Piece& piece, const Stats& stats) {
  if (piece.step != gradient_step_) {
    // A whole backward pass has been finite since, and nothing was spoiled.
    if (suspect_ && !scale_ && suspect_->latest_step != gradient_step_) suspect_.reset();
    if (largest_in_step_ > 0) largest_gradient_.follow(std::exchange(largest_in_step_, 0));
    yardsticks_.largest_gradient = largest_gradient_.value();
    gradient_step_ = piece.step;
  }
  if (family == Family::grad && piece.kind == Kind::stats && !has_nonfinite(stats)) {
    largest_in_step_ = std::max(largest_in_step_, stats.rms());
  }
}

void Alerter::suspect(NameWatch& watch, const Piece& piece, const Stats& stats) {
  if (piece.step == skipped_step_) return;  // a norm that was logged after the step
  if (!suspect_) {
    suspect_ = Suspect{.alert = alert_for(watch, nonfinite, piece, stats),
                       .watch = &watch,
                       .latest_step = piece.step};
  } else if (std::exchange(suspect_->latest_step, piece.step) != piece.step) {
    if (++suspect_->steps > longest_unseen_overflow && !scale_) convict();
  }
}

void Alerter::convict() {
  std::optional<Suspect> held = std::exchange(suspect_, std::nullopt);
  if (held && is_news(*held->watch, nonfinite, held->alert.step)) {
    log_.add(std::move(held->alert), spoiled_parameter_ != nullptr);
  }
}

bool Alerter::is_news(NameWatch& watch, Trouble trouble, std::int64_t step) {
  if (!watch.note_if_news(trouble, step) || log_.covers(next_position_ - 1)) return false;
  // What was wrong already when this writer took over is what an earlier one has reported.
  return watch.was_ever_free_of(trouble) || !log_.inherited(trouble_names.at(trouble));
}

Alert Alerter::alert_for(const NameWatch& watch, Trouble trouble, const Piece& piece,
                         const Stats& stats) const {
  return {.type = std::string(trouble_names.at(trouble)),
          .name = std::string(piece.name.text),
          .mode = std::string(piece.mode.text),
          .step = piece.step,
          .call = piece.call,
          .ns_since_epoch = piece.ns_since_epoch,
          .message = watch.describe(trouble, piece, stats, yardsticks_)};
}

}  // namespace tensortap::writer
