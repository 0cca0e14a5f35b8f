#include "analysis/diagnose/rank_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "history/run_view.h"
#include "tensortap/core/glob.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/settings/settings_stack.h"

namespace tensortap::detail {
namespace {

/// The defaults for an import, or where they cannot be read.
Settings latest_settings(const History& history) {
  if (history.attempts().empty()) return {};
  try {
    const auto folder = attempt_folder(history.run(), history.attempts().back());
    return parse_settings(Value::parse(read_attempt_info(folder).settings));
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace

RankFindings::RankFindings(StepReader& steps, Query query, std::optional<std::int64_t> since)
    : query_(std::move(query)),
      since_(since),
      history_(steps.reader(), query_),
      settings_(latest_settings(history_)),
      alerts_enabled(settings_.alerts_enabled),
      search(steps, history_, query_,
             [this](const ScannedRecord& record, const Track& track) {
               const bool scalar_output = track.family == Family::act && record.shape.size() <= 1;
               if (track.family == Family::loss || scalar_output) see_loss(record);
             }),
      failure(search.failure()) {
  for (const auto read : {&RankFindings::read_alerts, &RankFindings::read_triggers}) {
    try {
      (this->*read)(steps.reader());
    } catch (const DamageError& error) {
      steps.on_damage()(error);
    }
  }
}

bool RankFindings::is_asked_for(std::int64_t step) const {
  return step >= since_.value_or(step) && (!query_.stop || step < *query_.stop);
}

/// The writer has judged these too, but it learns anew in each attempt, and an import has no
/// writer.
void RankFindings::see_loss(const ScannedRecord& record) {
  const std::optional<Stats> stats = record.value ? stats_of_number(*record.value) : record.stats;
  if (!stats || has_nonfinite(*stats) || record.superseded || !is_float(record.dtype)) return;
  auto found = losses_.find(std::tie(record.name, record.mode, record.kind));
  if (found == losses_.end()) {
    found = losses_.try_emplace({std::string(record.name), std::string(record.mode), record.kind})
                .first;
    if (is_loss(record.name, record.shape) &&
        !glob_match_any(settings_.alerts_ignore, record.name)) {
      found->second.emplace(is_training_loss(record.name, record.mode) ? CurveType::training_loss
                                                                       : CurveType::other_loss);
    }
  }
  if (!found->second) return;
  const auto jump = found->second->see(record.step, stats->mean, settings_.alerts_spike_factor);
  if (!jump || jump->cause == Spike::Cause::hint || !is_asked_for(record.step)) return;
  if (spike && spike->step <= record.step) return;
  spike = Alert{.type = "spike",
                .name = std::string(record.name),
                .mode = std::string(record.mode),
                .step = record.step,
                .call = record.call,
                .rank = record.rank,
                .attempt = record.attempt,
                .ns_since_epoch = record.ns_since_epoch,
                .message = fmt::format("{} {}", record.name, jump->describe("")),
                .last_step = record.step};
}

void RankFindings::read_alerts(const Reader& reader) {
  bool spike_is_stored = false;
  for (Alert& alert : reader.alerts(query_)) {
    if (!is_asked_for(alert.step) ||
        !history_.counts({alert.rank, alert.attempt}, alert.name, alert.mode, alert.step)) {
      continue;
    }
    const bool is_spike =
        alert.type == "spike" || alert.type == "exploding_gradient" || alert.type == "rule";
    if (is_spike &&
        (!spike || alert.step < spike->step || (alert.step == spike->step && !spike_is_stored))) {
      spike = alert;
      spike_is_stored = true;
    }
    alerts.push_back(std::move(alert));
  }
}

void RankFindings::read_triggers(const Reader& reader) {
  for (Trigger& each : reader.triggers(query_)) {
    const bool is_users = each.source == "recorder" || each.source == "command";
    if (!is_users || !each.step || !is_asked_for(*each.step)) continue;
    const bool counts = std::ranges::any_of(search.survey().tracks(), [&](const auto& track) {
      const auto& [name, mode, attempt] = track.first;
      return attempt == each.attempt &&
             history_.counts({each.rank, attempt}, name, mode, *each.step);
    });
    if (counts && (!trigger || each.step < trigger->step)) trigger = std::move(each);
  }
}

std::int64_t RankFindings::first_step() const {
  std::int64_t first = INT64_MAX;
  for (const auto& [key, track] : search.survey().tracks())
    first = std::min(first, track.first_step);
  return first;
}

std::string RankFindings::usual_mode() const {
  const auto& tracks = search.survey().tracks();
  const bool trains = std::ranges::any_of(
      tracks, [](const auto& track) { return std::get<1>(track.first) == train_mode; });
  return trains || tracks.empty() ? std::string(train_mode) : std::get<1>(tracks.begin()->first);
}

}  // namespace tensortap::detail
