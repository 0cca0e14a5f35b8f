#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/core/file.h"
#include "tensortap/rundir/run_folder.h"
#include "tensortap/status.h"

// The files beside an attempt's segments:
//
//   attempt.json   who recorded it, with which settings; never changes
//   status.json    state and counts; rewritten in place, so that a full disk can be reported
//   gaps.json      what is missing and why
//   lock           locked by the trainer and by the writer while they live
namespace tensortap::detail {

struct AttemptInfo {
  int world_size = 1;
  std::string host;
  std::string boot_id;  ///< tells this machine from others that share the file system
  int trainer_pid = 0;
  std::int64_t started_ns = 0;
  std::string ring;             ///< the shared memory's name; empty for an import
  std::string settings = "{}";  ///< SettingsStack::effective, as JSON
};

/// Describes the calling process.
AttemptInfo describe_this_process();

enum class Role : std::uint8_t { trainer = 0, writer = 1 };

/// A new attempt, which appears in the run whole and already locked for its trainer.
struct NewAttempt {
  AttemptId id;
  std::filesystem::path folder;
  Fd lock;
};

/// Starts `rank`'s next attempt, in the state `running`.
NewAttempt create_attempt(const std::filesystem::path& run, int rank, const AttemptInfo& info);

AttemptInfo read_attempt_info(const std::filesystem::path& attempt);

/// Holds `role`'s lock until it is closed, or is empty if another holds it.
Fd lock_attempt(const std::filesystem::path& attempt, Role role);
bool is_locked(const std::filesystem::path& attempt, Role role);

/// Only the writer, or a trainer that has none, may call these. `rank` and `attempt` are not kept.
void write_status(const std::filesystem::path& attempt, const RankStatus& status);
void write_gaps(const std::filesystem::path& attempt, const std::vector<Gap>& gaps);

inline constexpr std::string_view cause_both_died = "the trainer and its writer both died";

/// One attempt's status as last published, except that an attempt whose trainer and writer are
/// both gone is `crashed`. Its counts may then be older than its segments: see `reconcile`.
RankStatus read_status(const std::filesystem::path& run, AttemptId id);
std::vector<Gap> read_gaps(const std::filesystem::path& run, AttemptId id);

/// Makes one attempt's counts add up, given how many records its segments have committed. What
/// is unaccounted for is pending while it runs, and abandoned afterwards.
void reconcile(RankStatus& status, std::uint64_t stored);

}  // namespace tensortap::detail
