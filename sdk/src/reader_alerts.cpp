#include <algorithm>
#include <deque>
#include <map>
#include <thread>
#include <tuple>

#include "history/run_view.h"
#include "tensortap/core/clock.h"
#include "tensortap/reader.h"
#include "tensortap/rundir/alert_file.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap {
namespace {

using detail::Clock;

constexpr std::chrono::milliseconds alert_poll_interval{50};

bool has_ended(const detail::RunView& run) {
  const std::vector<detail::AttemptId> ids = run.attempts({});
  // A run that has only just been made has no attempt yet.
  if (ids.empty()) return !detail::holds_run(run.path());
  return std::ranges::none_of(ids, [&](detail::AttemptId id) {
    return detail::read_status(run.path(), id).state == RunState::running;
  });
}

/// Each attempt's in the order that they were raised.
std::vector<Alert> read_alerts(const detail::RunView& run, const Query& query) {
  std::vector<Alert> alerts;
  for (const detail::AttemptId id : run.attempts(query)) {
    for (Alert& alert : detail::read_alert_file(detail::attempt_folder(run.path(), id)).alerts) {
      if (alert.mode != query.mode.value_or(alert.mode)) continue;
      alert.rank = id.rank;
      alert.attempt = id.attempt;
      alerts.push_back(std::move(alert));
    }
  }
  return alerts;
}

/// Not by the clock, since those of two hosts disagree.
void sort_alerts(std::vector<Alert>& alerts) {
  std::ranges::stable_sort(alerts, {},
                           [](const Alert& alert) { return std::tie(alert.attempt, alert.step); });
}

}  // namespace

struct AlertFollower::State {
  std::shared_ptr<detail::RunView> run;
  Query query;
  std::map<detail::AttemptId, std::size_t> given{};
  std::deque<Alert> news{};
  Clock::time_point next_poll{};
  bool run_ended = false;

  void poll() {
    const auto began = Clock::now();
    // The state first: once it says that the run has ended, the files that follow are final.
    const bool ended = has_ended(*run);
    std::map<detail::AttemptId, std::size_t> present;
    std::vector<Alert> fresh;
    for (Alert& alert : read_alerts(*run, query)) {
      const detail::AttemptId id{.rank = alert.rank, .attempt = alert.attempt};
      if (++present[id] > given[id]) fresh.push_back(std::move(alert));
    }
    sort_alerts(fresh);
    std::ranges::move(fresh, std::back_inserter(news));
    given = std::move(present);
    run_ended = ended;
    // Many ranks take long to look at, and are then looked at less often.
    next_poll = began + std::clamp<Clock::duration>(10 * (Clock::now() - began),
                                                    alert_poll_interval, std::chrono::seconds(1));
  }
};

AlertFollower::AlertFollower(std::unique_ptr<State> state) : state_(std::move(state)) {}
AlertFollower::AlertFollower(AlertFollower&&) noexcept = default;
AlertFollower& AlertFollower::operator=(AlertFollower&&) noexcept = default;
AlertFollower::~AlertFollower() = default;

std::optional<Alert> AlertFollower::next(std::optional<std::chrono::nanoseconds> timeout) {
  const auto began = Clock::now();
  State& state = *state_;
  while (state.news.empty() && !state.run_ended) {
    if (Clock::now() >= state.next_poll) state.poll();
    if (!state.news.empty() || state.run_ended) break;
    Clock::duration pause = state.next_poll - Clock::now();
    if (timeout) {
      const auto waited = Clock::now() - began;
      if (waited >= *timeout) break;
      pause = std::min<Clock::duration>(pause, *timeout - waited);
    }
    std::this_thread::sleep_for(pause);
  }
  if (state.news.empty()) return std::nullopt;
  Alert alert = std::move(state.news.front());
  state.news.pop_front();
  return alert;
}

bool AlertFollower::ended() const noexcept { return state_->run_ended && state_->news.empty(); }

std::vector<Alert> Reader::alerts(const Query& query) const {
  std::vector<Alert> alerts = read_alerts(*run_, query);
  sort_alerts(alerts);
  return alerts;
}

AlertFollower Reader::follow_alerts(const Query& query) const {
  return AlertFollower(
      std::make_unique<AlertFollower::State>(AlertFollower::State{.run = run_, .query = query}));
}

}  // namespace tensortap
