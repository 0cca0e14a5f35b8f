#include "lifecycle/launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <ranges>
#include <thread>
#include <utility>
#include <vector>

#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// For a writer to store what its dead trainer left, or to show from another host that it lives.
constexpr std::chrono::nanoseconds time_to_settle = 5s;
/// For the ranks of a job that has no id to open the run, once its first rank has finished.
constexpr std::chrono::nanoseconds time_to_follow = 60s;

struct LatestAttempt {
  AttemptInfo info;
  RankStatus status;
};

std::optional<LatestAttempt> latest_attempt(const fs::path& run, int rank) {
  const std::vector<AttemptId> attempts = list_attempts(run, rank);
  if (attempts.empty()) return std::nullopt;
  return LatestAttempt{read_attempt_info(attempt_folder(run, attempts.back())),
                       read_status(run, attempts.back())};
}

std::chrono::nanoseconds silence_of(const RankStatus& status) {
  return std::chrono::nanoseconds(now_ns_since_epoch() - status.heartbeat_ns);
}

/// Whether `launch` is still waiting for this rank, whose latest attempt is `own`.
bool can_join(const fs::path& run, const Launch& launch, const Rank& rank,
              const std::optional<LatestAttempt>& own) {
  if (!launch.founder || (own && own->info.launch >= launch.number) ||
      are_different_jobs(launch.job, rank.job) ||
      (launch.ranks && std::ranges::count(*launch.ranks, rank.rank) == 0)) {
    return false;
  }
  const std::optional<LatestAttempt> founder = latest_attempt(run, *launch.founder);
  if (!founder || founder->info.launch < launch.number) return true;  // it is still setting up
  if (founder->status.state != RunState::finished) {
    return founder->status.state == RunState::running;
  }
  // Ranks that never wait for each other may come after the first has finished.
  const bool ran_since = own && own->status.heartbeat_ns > founder->info.started_ns;
  return !ran_since && launch.job.id == rank.job.id &&
         (!rank.job.id.empty() || silence_of(founder->status) < time_to_follow);
}

/// Whether its trainer lives. Otherwise it waits, until `deadline`, for its writer to end.
bool goes_on(const fs::path& run, RankStatus status, Clock::time_point deadline) {
  const AttemptId id{status.rank, status.attempt};
  const fs::path folder = attempt_folder(run, id);
  const std::int64_t heartbeat_ns = status.heartbeat_ns;
  for (; status.state == RunState::running; status = read_status(run, id)) {
    if (is_locked(folder, Role::trainer)) return true;
    // Another host's locks may not reach this one.
    if (status.heartbeat_ns != heartbeat_ns && !is_locked(folder, Role::writer)) {
      return read_status(run, id).state == RunState::running;
    }
    if (silence_of(status) > time_to_settle || Clock::now() > deadline) break;
    std::this_thread::sleep_for(10ms);
  }
  return false;
}

/// The last training step of the latest launch that has one.
std::optional<std::int64_t> last_train_step(const fs::path& run) {
  std::optional<std::pair<int, std::int64_t>> last;
  for (const int rank : list_ranks(run)) {
    const std::vector<AttemptId> attempts = list_attempts(run, rank);
    for (const AttemptId id : attempts | std::views::reverse) {
      const std::optional<std::int64_t> step = read_status(run, id).last_train_step;
      if (!step) continue;
      const std::pair found(read_attempt_info(attempt_folder(run, id)).launch, *step);
      last = std::max(last.value_or(found), found);
      break;
    }
  }
  return last ? std::optional(last->second) : std::nullopt;
}

Launch found_launch(const fs::path& run, int number, const Rank& rank, const Settings& settings) {
  Launch launch{
      .number = number, .founder = rank.rank, .job = rank.job, .ranks = settings.capture_ranks};
  const auto deadline = Clock::now() + time_to_settle;
  for (const int other : list_ranks(run)) {
    const std::optional<LatestAttempt> earlier = latest_attempt(run, other);
    if (!earlier) continue;
    const bool is_restart = is_restart_of(earlier->info, rank.job);
    launch.is_restart = launch.is_restart || is_restart;
    // Another rank of this job may still have its previous Recorder open.
    const bool is_stranger = other == rank.rank || are_different_jobs(earlier->info.job, rank.job);
    if (goes_on(run, earlier->status, deadline) && is_stranger && !is_restart) {
      throw Error(fmt::format(
          "{} belongs to another job: rank {} is still being recorded by process {} on {}. Stop "
          "that job, or give another path.",
          run.string(), other, earlier->info.trainer_pid, printable(earlier->info.host)));
    }
  }
  launch.earlier_last_step = last_train_step(run);
  write_launch(run, launch);
  return launch;
}

}  // namespace

Launch join_launch(const fs::path& run, const Rank& rank, const Settings& settings) {
  const std::optional<LatestAttempt> own = latest_attempt(run, rank.rank);
  const int last_joined = own ? own->info.launch : 0;
  int number = std::max(latest_launch(run), last_joined);
  while (true) {
    if (number > last_joined) {
      const std::optional<Launch> latest = await_launch(run, number);
      if (!latest) {  // its founder was refused
        --number;
        std::this_thread::sleep_for(1ms);
        continue;
      }
      if (can_join(run, *latest, rank, own)) return *latest;
    }
    if (claim_launch(run, ++number)) break;
  }
  try {
    return found_launch(run, number, rank, settings);
  } catch (...) {
    remove_launch(run, number);
    throw;
  }
}

}  // namespace tensortap::detail
