#include "lifecycle/run_eraser.h"

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "tensortap/core/clock.h"
#include "tensortap/error.h"
#include "tensortap/protocol/ring_names.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// The ring that the attempt may have left, or empty text. Throws if the attempt is live.
std::string ring_of_ended_attempt(const fs::path& run, AttemptId id) {
  const fs::path folder = attempt_folder(run, id);
  // A killed trainer's writer needs a moment to store the rest.
  const auto deadline = Clock::now() + 5s;
  while (!is_locked(folder, Role::trainer) && is_locked(folder, Role::writer) &&
         Clock::now() < deadline) {
    std::this_thread::sleep_for(10ms);
  }
  const RankStatus status = read_status(run, id);
  if (status.state != RunState::running && !is_locked(folder, Role::writer)) {
    return read_attempt_info(folder).ring;
  }
  throw Error(fmt::format(
      "cannot overwrite {}: rank {} is still being recorded by process {} on {}. Stop that job, "
      "or give another path.",
      run.string(), id.rank, status.trainer_pid.value_or(0), status.host));
}

void erase_attempt(fs::path folder) {
  // First out of the readers' sight, so that they never meet half an attempt. Where a folder
  // cannot be renamed, it is no attempt once these two files are gone.
  const fs::path hidden = folder.parent_path() / fmt::format("overwritten-{}", random_token());
  if (::rename(folder.c_str(), hidden.c_str()) == 0) folder = hidden;
  fs::remove(folder / files::attempt_info);
  fs::remove(folder / files::ledger);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (files::belongs_to_attempt(entry.path().filename().native())) fs::remove_all(entry.path());
  }
  if (fs::is_empty(folder)) fs::remove(folder);
}

}  // namespace

void erase_attempts(const fs::path& run, std::span<const AttemptId> attempts, int own_rank) {
  std::vector<std::string> rings;
  for (const AttemptId id : attempts) rings.push_back(ring_of_ended_attempt(run, id));
  for (const std::string& name : rings) {
    if (is_ring_name(name)) ring::Memory::remove(name);
  }
  try {
    for (const AttemptId id : attempts) erase_attempt(attempt_folder(run, id));
  } catch (const fs::filesystem_error& error) {
    throw Error(
        fmt::format("cannot overwrite {}: {}", error.path1().string(), error.code().message()));
  }
  std::error_code not_empty;
  for (const AttemptId id : attempts) {
    if (id.rank == own_rank) continue;
    fs::remove(rank_folder(run, id.rank) / files::lock, not_empty);
    fs::remove(rank_folder(run, id.rank), not_empty);
  }
  if (own_rank == 0) fs::remove(run / files::tensor_names, not_empty);
}

}  // namespace tensortap::detail
