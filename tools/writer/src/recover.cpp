#include "tensortap/writer/recover.h"

#include <fmt/format.h>

#include <chrono>
#include <exception>

#include "drain/drain.h"
#include "tensortap/error.h"
#include "tensortap/protocol/ring_names.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/ringbuffer/ring_consumer.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/storage/attempt_writer.h"

namespace tensortap::writer {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using namespace std::chrono_literals;
using Result = Recovery::Result;

/// How long a ring with unstored records waits for its run to be recovered.
constexpr auto time_to_recover = 7 * 24h;
/// A new ring is without its trainer's lock for a moment.
constexpr auto time_to_lock = 60s;

Recovery still_live() {
  return {.result = Result::live, .message = "it is still being recorded, so it was left alone"};
}

bool has_ring_here(const AttemptInfo& info) {
  return is_ring_name(info.ring) && ring::Memory::exists(info.ring);
}

Recovery give_up_on_ring(const HeldFolder& attempt, const AttemptInfo& info) {
  if (!info.host.empty() && info.host != describe_this_process().host) {
    return {.result = Result::no_ring,
            .message = fmt::format("its ring is not on this host; run recover on {}", info.host)};
  }
  // Sealing only makes reading quicker.
  if (const Fd lock = lock_attempt(attempt.path(), Role::writer)) {
    AttemptWriter(attempt.path(), {.min_free = 0}).seal();
  }
  return {.result = Result::no_ring,
          .message = "its ring is gone, as after a reboot; all that was stored is readable"};
}

/// The caller holds the consumer's lock on the ring.
Recovery drain_dead_ring(const HeldFolder& attempt, ring::Memory& memory, const std::string& name) {
  const Fd lock = lock_attempt(attempt.path(), Role::writer);
  if (!lock) return still_live();
  const Drained drained = drain(attempt, memory, name, TrainerEnd());
  if (!drained.problem.empty()) {
    return {.result = Result::cannot_store,
            .records = drained.records,
            .message = fmt::format("its ring stays for another try: {}", drained.problem)};
  }
  return {
      .result = Result::drained,
      .records = drained.records,
      .message = fmt::format("stored {} records from its ring, and removed it", drained.records)};
}

/// Throws for a ring of another version, which is so left alone.
void clean_up(const DeadRing& dead) {
  ring::Memory memory = ring::Memory::open(dead.name);
  if (memory.producer_alive() || !memory.lock_as_consumer()) return;
  if (!memory.attach()) {
    if (dead.age > time_to_lock) ring::Memory::remove(dead.name);
    return;
  }
  try {
    const HeldFolder attempt(wire::mailbox_of(memory.regions()).attempt_location.get());
    // Another run may have taken the path since.
    if (read_attempt_info(attempt.path()).ring == dead.name &&
        drain_dead_ring(attempt, memory, dead.name).result != Result::cannot_store) {
      return;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): moved, deleted or not mounted here
  }
  const ring::Consumer consumer(memory.regions());
  if (consumer.position() == consumer.claimed() || dead.age > time_to_recover) {
    ring::Memory::remove(dead.name);
  }
}

}  // namespace

Recovery recover_attempt(const fs::path& folder) {
  const HeldFolder attempt(folder);
  const AttemptInfo info = read_attempt_info(attempt.path());
  if (!has_ring_here(info)) return give_up_on_ring(attempt, info);
  ring::Memory memory = ring::Memory::open(info.ring);
  if (memory.producer_alive() || !memory.lock_as_consumer()) return still_live();
  return drain_dead_ring(attempt, memory, info.ring);
}

std::vector<Recovery> recover(const fs::path& run) {
  check_run(run);
  std::vector<Recovery> recoveries;
  for (const AttemptId id : list_attempts(run)) {
    const fs::path attempt = attempt_folder(run, id);
    const RankStatus status = read_status(run, id);
    const bool unfinished = status.pending > 0 || status.last_records_unknown;
    if (status.state == RunState::running) {
      recoveries.push_back(still_live());
    } else if (unfinished || has_ring_here(read_attempt_info(attempt))) {
      recoveries.push_back(recover_attempt(attempt));
    } else {
      continue;
    }
    recoveries.back().rank = id.rank;
    recoveries.back().attempt = id.attempt;
  }
  return recoveries;
}

void clean_up_dead_rings() {
  for (const DeadRing& dead : list_dead_rings()) {
    try {
      clean_up(dead);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others still matter
    }
  }
}

}  // namespace tensortap::writer
