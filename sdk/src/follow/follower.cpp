#include "tensortap/follower.h"

#include <map>
#include <thread>

#include "follow/attempt_tail.h"
#include "history/run_view.h"
#include "query/record_loading.h"
#include "tensortap/core/clock.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap {
namespace {

using detail::AttemptId;
using detail::Clock;

constexpr std::chrono::milliseconds poll_interval{5};
constexpr std::chrono::milliseconds survey_interval{50};
constexpr std::chrono::milliseconds longest_pause{500};

/// This thread's processor time, which unlike the clock does not grow on a busy machine.
std::chrono::nanoseconds work_done() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// At least `least`, and long enough that looking at many ranks takes a small part of a core.
Clock::duration pause_after(std::chrono::nanoseconds work, std::chrono::nanoseconds least) {
  constexpr int idle_per_work = 20;
  return std::clamp<std::chrono::nanoseconds>(work * idle_per_work, least, longest_pause);
}

}  // namespace

struct Follower::State {
  struct Attempt {
    detail::AttemptTail tail;
    bool ended = false;
    bool drained = false;  // after it had ended
  };

  std::shared_ptr<detail::RunView> run;
  std::string pattern;
  Query query;
  std::map<AttemptId, Attempt> attempts{};
  detail::News news{};
  int next_rank = 0;  // ranks take turns
  Clock::time_point next_survey{};
  bool run_ended = false;
  bool ended = false;

  /// Looks for new attempts, and for those that have ended.
  void survey() {
    const auto before = work_done();
    const std::vector<AttemptId> ids = run->attempts({});
    std::erase_if(attempts,
                  [&](const auto& known) { return !std::ranges::binary_search(ids, known.first); });
    const bool grown = ids.size() > attempts.size();
    bool running = false;
    for (const AttemptId id : ids) {
      auto known = attempts.find(id);
      if (known == attempts.end()) known = attempts.emplace(id, Attempt{{run->path(), id}}).first;
      Attempt& attempt = known->second;
      // A crashed attempt gains records when the next one recovers its ring.
      if (grown || !attempt.ended) {
        attempt.ended = detail::read_status(run->path(), id).state != RunState::running;
        attempt.drained = false;
      }
      running = running || !attempt.ended;
    }
    // A run that has only just been made has no attempt yet.
    run_ended = !running && (!ids.empty() || !detail::holds_run(run->path()));
    next_survey = Clock::now() + pause_after(work_done() - before, survey_interval);
  }

  [[nodiscard]] bool follows(AttemptId id) const {
    return id.attempt == query.attempt.value_or(id.attempt) &&
           (query.rank == all_ranks || id.rank == query.rank.value_or(id.rank));
  }

  /// Reads a batch from the next rank that has one, and from its oldest attempt that has.
  bool poll() {
    const detail::Selection selection = detail::select_names(pattern, query);
    auto next = attempts.lower_bound({next_rank, 0});
    for (std::size_t i = 0; i < attempts.size(); ++i, ++next) {
      if (next == attempts.end()) next = attempts.begin();
      auto& [id, attempt] = *next;
      if (attempt.drained || !follows(id)) continue;
      if (attempt.tail.poll(selection, query.kind, attempt.ended, news)) {
        next_rank = id.rank < std::numeric_limits<int>::max() ? id.rank + 1 : 0;
        return true;
      }
      attempt.drained = attempt.ended;
    }
    news.view.reset();
    return false;
  }

  std::optional<Record> take() {
    const auto item = std::move(news.items.front());
    news.items.pop_front();
    if (const auto* fault = std::get_if<detail::Fault>(&item)) fault->raise();
    const auto& found = std::get<detail::FoundRow>(item);
    // Bytes may reach this machine a little after their commit. The record is never passed over
    // in silence, unless it has expired.
    constexpr int tries = 50;
    for (int i = 0; news.view && i < tries; ++i) {
      if (auto record = detail::load_record(*news.view, found)) return record;
      if (news.view->is_cut(found.segment->series(), found.row)) return std::nullopt;
      std::this_thread::sleep_for(poll_interval);
    }
    found.segment->fault_at(found.row, found.number, "its bytes fail their checksum").raise();
  }
};

Follower::Follower(std::unique_ptr<State> state) : state_(std::move(state)) {}
Follower::Follower(Follower&&) noexcept = default;
Follower& Follower::operator=(Follower&&) noexcept = default;
Follower::~Follower() = default;

std::optional<Record> Follower::next(std::optional<std::chrono::nanoseconds> timeout) {
  State& state = *state_;
  const Clock::time_point start = Clock::now();
  while (!state.ended) {
    while (!state.news.items.empty()) {
      if (auto record = state.take()) return record;
    }
    const bool surveyed = Clock::now() >= state.next_survey;
    if (surveyed) state.survey();
    const auto before = work_done();
    if (state.poll()) continue;
    if (state.run_ended) {
      if (surveyed) break;
      state.next_survey = {};  // Another attempt may have begun since.
      continue;
    }

    Clock::duration pause = pause_after(work_done() - before, poll_interval);
    if (timeout) {
      const auto waited = Clock::now() - start;
      if (waited >= *timeout) {
        if (surveyed || *timeout > survey_interval) return std::nullopt;
        // Even the shortest wait must see a new attempt, or the run's end.
        state.next_survey = {};
        continue;
      }
      pause = std::min(pause, *timeout - waited);
    }
    std::this_thread::sleep_for(pause);
  }
  state.ended = true;
  return std::nullopt;
}

bool Follower::ended() const noexcept { return state_->ended; }

Follower Reader::follow(std::string_view pattern, const Query& query, bool from_start) const {
  auto state =
      std::make_unique<Follower::State>(Follower::State{run_, std::string(pattern), query});
  for (const AttemptId id : run_->attempts(query)) {
    auto& attempt =
        state->attempts.emplace(id, Follower::State::Attempt{{path(), id}}).first->second;
    if (!from_start) attempt.tail.skip_to_end();
  }
  return Follower(std::move(state));
}

}  // namespace tensortap
