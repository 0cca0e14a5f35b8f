#include "alerts/alerter.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "tensortap/core/glob.h"

namespace tensortap::writer {
namespace {

using namespace detail;

constexpr std::uint64_t bytes_per_watch = 512;
static_assert(sizeof(AlertMemory::Watches) + 64 <= bytes_per_watch);

// Alerts of one type join only within a topic, so that a loss is named even if a layer came first.
constexpr std::size_t common_topic = 0;
constexpr std::size_t loss_topic = 1;

Alert alert_at(const Piece& piece, std::string_view type, std::string_view what) {
  return {.type = std::string(type),
          .name = std::string(piece.name.text),
          .mode = std::string(piece.mode.text),
          .step = piece.step,
          .call = piece.call,
          .ns_since_epoch = piece.ns_since_epoch,
          .message = fmt::format("{} {}", piece.name.text, what)};
}

}  // namespace

Alerter::Alerter(const std::filesystem::path& attempt, const Settings& settings)
    : settings_(settings), log_(attempt), memory_(attempt) {}

void Alerter::see(std::uint64_t position, const Piece& piece) noexcept {
  if (!settings_.alerts_enabled || position < common_.next_position) return;
  common_.next_position = position + 1;
  try {
    if (const auto measured = measure(piece)) examine(*measured);
  } catch (const std::exception&) {
    // Out of memory, or a result that makes no sense: this record raises nothing.
  }
}

void Alerter::see_dropped(const Piece& piece) noexcept {
  if (!settings_.alerts_enabled) return;
  try {
    const AlertMemory::Watches* const watches = watches_of(piece);
    if (watches == nullptr || !watches->built_in) return;
    // The word that a scaler has skipped this step was most likely dropped as well.
    if (is_gradient(watches->built_in->family()) && (common_.scale || common_.has_float16)) return;
    if (const auto measured = measure(piece)) examine(*measured);
  } catch (const std::exception&) {
    // As above.
  }
}

std::vector<Alert> Alerter::settle(Moment moment) noexcept {
  try {
    // With float16, only the next step tells whether an unseen scaler has skipped this one.
    const bool no_verdict_comes = moment == Moment::end
                                      ? deferred_ && deferred_->latest_step == gradient_step_
                                      : moment == Moment::flush && !common_.has_float16;
    if (!common_.scale && no_verdict_comes) emit_deferred_alert();
    log_.save(common_.next_position, moment != Moment::commit);
    if (moment == Moment::end) {
      memory_.remove_file();
    } else {
      memory_.save_now_and_then();
    }
    return log_.take_new();
  } catch (const std::exception&) {
    return {};
  }
}

void Alerter::examine(const Measurement& measured) {
  const Piece& piece = measured.piece;
  if (std::exchange(step_, piece.step) != piece.step) ++common_.steps;
  common_.has_float16 = common_.has_float16 || piece.dtype == DType::float16;
  const bool from_scaler = piece.name.text == scaler_scale || piece.name.text == scaler_skipped;
  if (from_scaler) hear_scaler(piece, measured.stats.mean);
  AlertMemory::Watches* const watches = watches_of(piece);
  if (watches == nullptr) return;
  if (watches->built_in && !from_scaler) apply_built_in(*watches->built_in, measured);
  apply_rules(watches->rules, measured);
}

AlertMemory::Watches* Alerter::watches_of(const Piece& piece) {
  // A name's id is at most `max_names`, which leaves room for the kind.
  const std::uint64_t key = (std::uint64_t{piece.mode.id} << 32U) |
                            (static_cast<std::uint64_t>(piece.kind) << 24U) | piece.name.id;
  auto& all = memory_.watches;
  if (const auto found = all.find(key); found != all.end()) return &found->second;
  if (all.size() >= settings_.writer_memory_limit / 2 / bytes_per_watch) return nullptr;
  AlertMemory::Watches& watches = all[key];
  if (glob_match_any(settings_.alerts_ignore, piece.name.text)) return &watches;
  watches.built_in.emplace(piece);
  for (std::size_t i = 0; i < settings_.alerts_rules.size(); ++i) {
    if (glob_match_any(settings_.alerts_rules[i].patterns, piece.name.text)) {
      watches.rules.push_back({.index = i});
    }
  }
  return &watches;
}

void Alerter::apply_rules(std::vector<AlertMemory::Rule>& rules, const Measurement& measured) {
  for (auto& [index, watch] : rules) {
    const auto broken = watch.look(settings_.alerts_rules.at(index), measured);
    if (broken && !log_.covers(common_.next_position - 1)) {
      log_.add(alert_at(measured.piece, "rule", *broken), index, false);
    }
  }
}

void Alerter::apply_built_in(NameWatch& watch, const Measurement& measured) {
  const Family family = watch.family();
  track_steps(measured.piece);
  if (is_gradient(family)) track_gradients(family, measured);

  const Symptoms symptoms = watch.look(measured, thresholds());
  const Troubles& troubles = symptoms.troubles;
  if (&watch == spoiled_parameter_ && !troubles[nonfinite]) spoiled_parameter_ = nullptr;
  if (symptoms.jump) seek_agreement(watch, symptoms, measured);
  if (troubles.none()) return;
  if (troubles[nonfinite] && is_gradient(family) &&
      (common_.scale || common_.has_float16 || !common_.past_first_backward)) {
    defer_alert(watch, measured);
    return;
  }
  for (std::size_t i = 0; i < troubles.size(); ++i) {
    const auto trouble = static_cast<Trouble>(i);
    if (troubles[i]) emit_if_new(watch, trouble, alert_for(watch, trouble, symptoms, measured));
  }
  if (troubles[nonfinite] && family == Family::param) spoiled_parameter_ = &watch;
}

/// Either may come first: a model returns its loss before backward, and a trainer logs it after.
void Alerter::seek_agreement(NameWatch& watch, const Symptoms& symptoms,
                             const Measurement& measured) {
  const std::int64_t step = measured.piece.step;
  if (is_gradient(watch.family())) {
    high_gradient_step_ = step;
  } else if (watch.is_loss() && !symptoms.troubles[spike] && measured.piece.mode.text == "train" &&
             (!high_loss_ || high_loss_->alert.step != step)) {
    high_loss_ = {alert_for(watch, spike, symptoms, measured), &watch};
  }
  if (high_loss_ && high_loss_->alert.step == high_gradient_step_) {
    HighLoss loss = *std::exchange(high_loss_, std::nullopt);
    loss.alert.message += ", and the gradients jumped with it";
    emit_if_new(*loss.watch, spike, std::move(loss.alert));
  }
}

void Alerter::hear_scaler(const Piece& piece, double value) {
  if (piece.name.text == scaler_scale) {
    common_.scale = value;
  } else if (value != 0 && common_.scale.value_or(2) > 1) {  // at 1, the scale is not to blame
    deferred_.reset();
    skipped_step_ = piece.step;
  } else {
    emit_deferred_alert();
  }
}

/// A scaler's numbers come at the end of a step, so a step that ends without them had none.
void Alerter::track_steps(const Piece& piece) {
  if (!gradient_step_ || piece.step == *gradient_step_) return;
  common_.past_first_backward = true;
  if (!common_.scale && !common_.has_float16) emit_deferred_alert();
}

void Alerter::track_gradients(Family family, const Measurement& measured) {
  if (measured.piece.step != gradient_step_) {
    // A whole backward pass has been finite since, and nothing was spoiled.
    if (deferred_ && !common_.scale && deferred_->latest_step != gradient_step_) deferred_.reset();
    // It forgets slowly, and rises slower than a divergence does.
    double& largest = common_.largest_gradient;
    if (const double latest = std::exchange(largest_in_step_, 0); latest > 0) {
      largest = largest == 0 ? latest : std::clamp(latest, 0.995 * largest, 1.5 * largest);
    }
    gradient_step_ = measured.piece.step;
  }
  if (family == Family::grad && measured.piece.kind == Kind::stats &&
      !has_nonfinite(measured.stats)) {
    largest_in_step_ = std::max(largest_in_step_, measured.stats.rms());
  }
}

void Alerter::defer_alert(NameWatch& watch, const Measurement& measured) {
  const std::int64_t step = measured.piece.step;
  if (step == skipped_step_) return;  // a norm that was logged after the step
  if (!deferred_) {
    deferred_ = DeferredAlert{
        .alert = alert_for(watch, nonfinite, {}, measured), .watch = &watch, .latest_step = step};
  } else if (std::exchange(deferred_->latest_step, step) != step) {
    if (++deferred_->steps > longest_unseen_overflow && !common_.scale) emit_deferred_alert();
  }
}

void Alerter::emit_deferred_alert() {
  if (auto held = std::exchange(deferred_, std::nullopt)) {
    emit_if_new(*held->watch, nonfinite, std::move(held->alert));
  }
}

void Alerter::emit_if_new(NameWatch& watch, Trouble trouble, Alert alert) {
  if (!watch.is_new_at(trouble, alert.step) || log_.covers(common_.next_position - 1)) return;
  // What was wrong already when this writer took over is what an earlier one has reported.
  if (!watch.was_ever_free_of(trouble) && log_.inherited(alert.type)) return;
  if (trouble == nonfinite) emit_deferred_alert();  // it came first, and has done harm
  log_.add(std::move(alert), trouble == spike && watch.is_loss() ? loss_topic : common_topic,
           trouble == nonfinite && spoiled_parameter_ != nullptr);
}

Thresholds Alerter::thresholds() const noexcept {
  return {settings_.alerts_spike_factor, common_.largest_gradient};
}

Alert Alerter::alert_for(const NameWatch& watch, Trouble trouble, const Symptoms& symptoms,
                         const Measurement& measured) const {
  return alert_at(measured.piece, watch.type_of(trouble),
                  NameWatch::describe(trouble, symptoms, measured, thresholds()));
}

}  // namespace tensortap::writer
