#include "tensortap/writer/recover.h"

#include <fmt/format.h>

#include "drain/drain.h"
#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/storage/attempt_writer.h"

namespace tensortap::writer {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using Result = Recovery::Result;

Recovery still_live() {
  return {.result = Result::live, .message = "it is still being recorded, so it was left alone"};
}

bool has_ring_here(const AttemptInfo& info) {
  return info.ring.starts_with(wire::ring_name_prefix) && ring::Memory::exists(info.ring);
}

Recovery give_up_on_ring(const fs::path& attempt, const AttemptInfo& info) {
  if (info.host != describe_this_process().host) {
    return {.result = Result::no_ring,
            .message = fmt::format("its ring is not on this host; run recover on {}", info.host)};
  }
  // Sealing only makes reading quicker.
  if (const Fd lock = lock_attempt(attempt, Role::writer)) {
    AttemptWriter(attempt, {.min_free = 0}).seal();
  }
  return {.result = Result::no_ring,
          .message = "its ring is gone, as after a reboot; all that was stored is readable"};
}

}  // namespace

Recovery recover_attempt(const fs::path& attempt) {
  const AttemptInfo info = read_attempt_info(attempt);
  if (!has_ring_here(info)) return give_up_on_ring(attempt, info);
  ring::Memory memory = ring::Memory::open(info.ring);
  if (memory.producer_alive() || !memory.lock_as_consumer()) return still_live();
  const Fd lock = lock_attempt(attempt, Role::writer);
  if (!lock) return still_live();

  const Drained drained = drain(attempt, memory);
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

std::vector<Recovery> recover(const fs::path& run) {
  check_run(run);
  std::vector<Recovery> recoveries;
  for (const AttemptId id : list_attempts(run)) {
    const fs::path attempt = attempt_folder(run, id);
    const RankStatus status = read_status(run, id);
    const bool unfinished = status.pending > 0 || status.cause == cause_both_died;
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

}  // namespace tensortap::writer
