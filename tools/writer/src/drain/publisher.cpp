#include "drain/publisher.h"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/storage/disk_room.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::writer {
namespace {

using namespace detail;
using namespace std::chrono_literals;

constexpr const char* half_written = "half_written";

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

Publisher::Publisher(const HeldFolder& attempt, const Settings& settings,
                     const ring::Memory& memory, JournalReader& journal,
                     const ring::Consumer& consumer, const TrainerEnd& trainer)
    : attempt_(attempt),
      settings_(settings),
      memory_(memory),
      journal_(journal),
      consumer_(consumer),
      trainer_(trainer),
      recording_ranks_(settings.capture_ranks ? static_cast<int>(settings.capture_ranks->size())
                                              : read_attempt_info(attempt.path()).world_size) {}

void Publisher::measure_growth() {
  const auto began = Clock::now();
  if (began < next_measurement_) return;
  growth_.add_sample(began, size_on_disk(attempt_.path()),
                     room_above_min_free(attempt_.path(), settings_.store_min_free));
  // A folder of many files is listed less often.
  next_measurement_ = began + std::max<Clock::duration>(1s, 500 * (Clock::now() - began));
  // A run that keeps within store.max_size stops growing by itself.
  if (settings_.store_max_size && *settings_.store_max_size <= growth_.room()) return;
  if (const std::string warning = growth_.warning(recording_ranks_); !warning.empty()) {
    wire::mailbox_of(memory_.regions()).notify(wire::Notice::disk_filling, warning);
  }
}

void Publisher::mark_ring() const {
  auto& noted = wire::mailbox_of(memory_.regions()).attempt_location;
  if (const std::string location = attempt_.location(); location != noted.get())
    noted.set(location);
  // Writing to a mapping need not change a file's time. Only a live trainer makes a ring young.
  if (memory_.producer_alive()) ::futimens(memory_.fd(), nullptr);
}

RankStatus Publisher::status_of(const Progress& progress) {
  RankStatus status = journal_.status(progress.stored + progress.refused);
  status.stored = progress.stored;
  status.dropped += progress.refused;
  if (progress.refused > 0) status.losses[refusal_reason] = progress.refused;
  status.step = progress.step;
  status.problem = progress.problem.empty() ? progress.warning : progress.problem;
  status.ring_fill = consumer_.fill();
  return status;
}

void Publisher::publish(const Progress& progress) {
  const auto began = Clock::now();
  RankStatus status = status_of(progress);
  // Readers stop following at any other state, so that must wait for the last record.
  status.state = RunState::running;
  status.cause.clear();
  mark_ring();
  try_to([&] { measure_growth(); });
  status.bytes_per_second = growth_.bytes_per_second();
  status.disk_room = growth_.room();
  // The ledger has the gaps of what was refused.
  const std::uint64_t dropped = status.dropped - progress.refused;
  if (dropped != dropped_in_gaps_file_ &&
      try_to([&] { write_gaps(attempt_.path(), journal_.gaps()); })) {
    dropped_in_gaps_file_ = dropped;
  }
  try_to([&] { write_status(attempt_.path(), status); });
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
  if (status.state == RunState::crashed) return status.cause;
  if (!death_) death_ = trainer_.describe();
  return death_;
}

bool Publisher::publish_end(const Progress& progress) {
  RankStatus status = status_of(progress);
  if (status.state == RunState::running) {
    status.state = RunState::crashed;
    status.cause = crash_cause().value_or("");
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
  const bool gaps_written = gaps.empty() || try_to([&] { write_gaps(attempt_.path(), gaps); });
  return try_to([&] { write_status(attempt_.path(), status); }) && gaps_written;
}

}  // namespace tensortap::writer
