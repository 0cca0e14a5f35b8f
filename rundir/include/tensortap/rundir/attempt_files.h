#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/core/file.h"
#include "tensortap/rundir/job.h"
#include "tensortap/rundir/run_folder.h"
#include "tensortap/status.h"

// The files beside an attempt's segments:
//
//   attempt.json   who recorded it, with which settings; never changes
//   meta.json      the user's description of the run, if any; never changes
//   status.json    state and counts; rewritten in place, so that a full disk can be reported
//   gaps.json      what is missing and why
//   lock           locked by the trainer and by the writer while they live
//
// A damaged one costs only what it held: reading it gives what can be known without it, and
// `find_damaged_files` reports it.
namespace tensortap::detail {

struct AttemptInfo {
  int world_size = 1;
  std::string host;
  std::string boot_id;  ///< tells this machine from others that share the file system
  int trainer_pid = 0;
  std::int64_t started_ns = 0;
  std::string ring;             ///< the shared memory's name; empty for an import
  std::string settings = "{}";  ///< SettingsStack::effective, as JSON
  Job job;
  int launch = 0;  ///< 0 for an import, and in format 1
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

/// Starts `rank`'s next attempt, in the state `running`. `meta` has passed `check_meta`.
NewAttempt create_attempt(const std::filesystem::path& run, int rank, const AttemptInfo& info,
                          std::string_view meta = "{}");

/// If the file is damaged or missing, only `started_ns` is known.
AttemptInfo read_attempt_info(const std::filesystem::path& attempt);

/// Throws BadValueError unless `meta` is a JSON object that could be read back.
void check_meta(std::string_view meta);
/// A JSON object: what the attempts of the lowest rank that has any were given, later keys winning.
std::string read_meta(const std::filesystem::path& run);

/// Holds `role`'s lock until it is closed, or is empty if another holds it.
Fd lock_attempt(const std::filesystem::path& attempt, Role role);
bool is_locked(const std::filesystem::path& attempt, Role role);

/// Only the writer, or a trainer that has none, may call these. `rank` and `attempt` are not kept.
void write_status(const std::filesystem::path& attempt, const RankStatus& status);
void write_gaps(const std::filesystem::path& attempt, const std::vector<Gap>& gaps);

/// One attempt's status as last published, except that an attempt whose trainer and writer are
/// both gone is `crashed`. Its counts may then be older than its segments: see `reconcile`.
RankStatus read_status(const std::filesystem::path& run, AttemptId id);
std::vector<Gap> read_gaps(const std::filesystem::path& run, AttemptId id);

/// Makes one attempt's counts add up, given how many records its segments have committed. What
/// is unaccounted for is pending while it runs, and abandoned afterwards.
void reconcile(RankStatus& status, std::uint64_t stored);

/// One sentence, for a rate above 0.
std::string describe_growth(double bytes_per_second, double seconds_until_full);

struct DamagedFile {
  std::filesystem::path file;
  std::string message;  ///< a sentence that begins with the file
};

/// Reads every small JSON file that a Reader depends on.
std::vector<DamagedFile> find_damaged_files(const std::filesystem::path& run);

}  // namespace tensortap::detail
