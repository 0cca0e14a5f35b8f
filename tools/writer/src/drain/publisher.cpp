#include "drain/publisher.h"

#include <algorithm>
#include <bit>

#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap::writer {
namespace {

using namespace detail;
using namespace std::chrono_literals;

constexpr const char* half_written = "half_written";
constexpr const char* trainer_died = "the trainer died without closing its Recorder";

/// A disk that takes nothing shows in the store's own failures.
template <typename Write>
bool try_to(const Write& write) {
  try {
    write();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Publisher::Publisher(std::filesystem::path attempt, JournalReader& journal,
                     const ring::Consumer& consumer)
    : attempt_(std::move(attempt)), journal_(journal), consumer_(consumer) {}

RankStatus Publisher::status_of(const Progress& progress) {
  RankStatus status = journal_.status(progress.stored);
  status.step = progress.step;
  status.problem = progress.problem;
  status.ring_fill = consumer_.fill();
  return status;
}

void Publisher::publish(const Progress& progress) {
  const auto began = Clock::now();
  RankStatus status = status_of(progress);
  // Readers stop following at any other state, so that must wait for the last record.
  status.state = RunState::running;
  status.cause.clear();
  if (status.dropped != dropped_in_gaps_file_ &&
      try_to([&] { write_gaps(attempt_, journal_.gaps()); })) {
    dropped_in_gaps_file_ = status.dropped;
  }
  try_to([&] { write_status(attempt_, status); });
  // A long list of gaps must not take the time that storing needs.
  const auto now = Clock::now();
  next_due_ = now + std::clamp<Clock::duration>(20 * (now - began), 250ms, 10s);
}

void Publisher::publish_now_and_then(const Progress& progress) {
  if (Clock::now() >= next_due_) publish(progress);
}

void Publisher::note_unfinished(const ring::Entry& entry) {
  const auto label = std::bit_cast<wire::Label>(entry.label);
  unfinished_[label.seq] = {.name = std::string(journal_.text(label.name).value_or("")),
                            .kind = label.kind,
                            .mode = std::string(journal_.text(label.mode).value_or("")),
                            .first_step = label.step,
                            .last_step = label.step,
                            .count = 1,
                            .reason = half_written};
}

std::optional<std::string> Publisher::crash_cause() {
  const RankStatus status = journal_.status(0);
  if (status.state == RunState::finished) return std::nullopt;
  return status.state == RunState::crashed ? status.cause : trainer_died;
}

bool Publisher::publish_end(const Progress& progress) {
  RankStatus status = status_of(progress);
  if (status.state == RunState::running) {
    status.state = RunState::crashed;
    status.cause = trainer_died;
  }
  std::vector<Gap> gaps = journal_.gaps();
  if (progress.problem.empty() && status.pending > 0) {
    status.losses[half_written] = status.abandoned = std::exchange(status.pending, 0);
    std::uint64_t unplaced = status.abandoned;
    for (auto known = unfinished_.begin(); known != unfinished_.end() && unplaced > 0; ++known) {
      gaps.push_back(known->second);
      --unplaced;
    }
    if (unplaced > 0) {
      gaps.push_back({.name = "",
                      .mode = "",
                      .first_step = progress.step.value_or(0),
                      .last_step = progress.step.value_or(0),
                      .count = unplaced,
                      .reason = half_written});
    }
  }
  const bool gaps_written = gaps.empty() || try_to([&] { write_gaps(attempt_, gaps); });
  return try_to([&] { write_status(attempt_, status); }) && gaps_written;
}

}  // namespace tensortap::writer
