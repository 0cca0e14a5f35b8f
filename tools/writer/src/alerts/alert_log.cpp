#include "alerts/alert_log.h"

#include <algorithm>
#include <span>
#include <utility>

#include "alerts/episodes.h"

namespace tensortap::writer {
namespace {

constexpr std::uint64_t longest_lull = 10;  // in steps, between two names of one alert
constexpr std::uint64_t longest_spread = 100;
constexpr std::ptrdiff_t most_of_a_type = 100;

}  // namespace

AlertLog::AlertLog(std::filesystem::path attempt) : attempt_(std::move(attempt)) {
  try {
    file_ = detail::read_alert_file(attempt_);
  } catch (const std::exception&) {
    // Readers report the damage until the next alert replaces the file.
  }
  inherited_position_ = file_.position;
  inherited_ = taken_ = saved_ = file_.alerts.size();
  topics_.resize(inherited_);
}

bool AlertLog::inherited(std::string_view type) const {
  return std::ranges::count(std::span(file_.alerts).first(inherited_), type, &Alert::type) > 0;
}

void AlertLog::add(Alert alert, std::size_t topic, bool consequence) {
  changed_ = true;
  std::vector<Alert>& alerts = file_.alerts;
  const bool too_many = std::ranges::count(alerts, alert.type, &Alert::type) >= most_of_a_type;
  for (std::size_t i = alerts.size(); i-- > 0;) {
    Alert& latest = alerts[i];
    if (latest.type != alert.type || (topics_[i] != topic && !too_many)) continue;
    const bool recent = distance(alert.step, latest.last_step) <= longest_lull &&
                        distance(alert.step, latest.step) <= longest_spread;
    if (!consequence && !recent && !too_many) break;
    ++latest.names;
    latest.last_step = std::max(latest.last_step, alert.step);
    return;
  }
  topics_.resize(alerts.size() + 1);
  topics_.back() = topic;
  alert.last_step = alert.step;
  alerts.push_back(std::move(alert));
  next_save_ = {};
}

void AlertLog::save(std::uint64_t position, bool now) noexcept {
  if (!changed_ || (!now && detail::Clock::now() < next_save_)) return;
  next_save_ = detail::Clock::now() + std::chrono::milliseconds(500);
  file_.position = std::max(file_.position, position);
  try {
    detail::write_alert_file(attempt_, file_);
    changed_ = false;
    saved_ = file_.alerts.size();
  } catch (const std::exception&) {
    // The store reports a disk that takes nothing.
  }
}

std::vector<Alert> AlertLog::take_new() {
  const auto fresh = std::span(file_.alerts).first(saved_).subspan(std::exchange(taken_, saved_));
  return {fresh.begin(), fresh.end()};
}

}  // namespace tensortap::writer
