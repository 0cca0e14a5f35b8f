#include "tensortap/rundir/attempt_files.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "job_json.h"
#include "json_file.h"
#include "strict_readers.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

/// With `mkdir`, since WSL and gcsfuse cannot rename a folder that has an open file.
AttemptId claim_attempt_folder(const fs::path& run, int rank) {
  ::mkdir(rank_folder(run, rank).c_str(), 0777);  // the next call tells what went wrong
  const auto earlier = list_attempts(run, rank);
  AttemptId id{.rank = rank, .attempt = earlier.empty() ? 0 : earlier.back().attempt + 1};
  for (; ::mkdir(attempt_folder(run, id).c_str(), 0777) != 0; ++id.attempt) {
    if (errno != EEXIST) throw_file_error("create", attempt_folder(run, id));
  }
  return id;
}

Json attempt_json(const AttemptInfo& info) {
  return {{"world_size", info.world_size},
          {"host", info.host},
          {"boot_id", info.boot_id},
          {"trainer_pid", info.trainer_pid},
          {"started_ns", info.started_ns},
          {"ring", info.ring},
          {"job", job_json(info.job)},
          {"launch", info.launch},
          {"settings", parse_json(info.settings)}};
}

AttemptInfo attempt_from(const Json& json) {
  AttemptInfo info;
  json.at("world_size").get_to(info.world_size);
  json.at("host").get_to(info.host);
  json.at("boot_id").get_to(info.boot_id);
  json.at("trainer_pid").get_to(info.trainer_pid);
  json.at("started_ns").get_to(info.started_ns);
  json.at("ring").get_to(info.ring);
  if (json.contains("job")) info.job = job_from(json.at("job"));
  info.launch = json.value("launch", 0);
  info.settings = json_text(json.at("settings").get_ref<const Json::object_t&>());
  return info;
}

}  // namespace

AttemptInfo describe_this_process() {
  static const std::string boot_id =
      read_file("/proc/sys/kernel/random/boot_id").value_or("").substr(0, 36);
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  AttemptInfo info;
  info.host = host.data();
  info.boot_id = boot_id;
  info.trainer_pid = ::getpid();
  info.started_ns = now_ns_since_epoch();
  return info;
}

NewAttempt create_attempt(const fs::path& run, int rank, const AttemptInfo& info,
                          std::string_view meta) {
  NewAttempt attempt;
  attempt.id = claim_attempt_folder(run, rank);
  attempt.folder = attempt_folder(run, attempt.id);
  try {
    attempt.lock = lock_attempt(attempt.folder, Role::trainer);
    RankStatus status;
    status.heartbeat_ns = info.started_ns;
    write_status(attempt.folder, status);
    if (const Json json = parse_json(meta); !json.empty()) {
      write_json_durably(attempt.folder / files::meta, json);
    }
    // Last, since this makes it an attempt for readers.
    write_json_durably(attempt.folder / files::attempt_info, attempt_json(info));
    sync_to_disk(rank_folder(run, rank));
    sync_to_disk(run);
    return attempt;
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(attempt.folder, ignored);
    throw;
  }
}

std::optional<AttemptInfo> load_attempt_info(const fs::path& attempt) {
  return read_json_file(attempt / files::attempt_info, attempt_from);
}

AttemptInfo read_attempt_info(const fs::path& attempt) {
  if (auto info = unless_damaged(load_attempt_info, attempt)) return *info;
  AttemptInfo info;
  // Nothing writes to the lock file once the attempt has begun.
  struct stat lock{};
  if (::stat((attempt / files::lock).c_str(), &lock) == 0) {
    info.started_ns = (lock.st_mtim.tv_sec * 1'000'000'000) + lock.st_mtim.tv_nsec;
  }
  return info;
}

void check_meta(std::string_view meta) {
  try {
    if (parse_json(meta).is_object()) return;
  } catch (const Json::exception& error) {
    throw BadValueError(fmt::format("meta cannot be stored as JSON: {}", printable(error.what())));
  }
  throw BadValueError(R"(meta must map names to values, such as {"lr": 0.001}.)");
}

std::optional<Json> load_meta(const fs::path& attempt) {
  return read_json_file(attempt / files::meta, [](const Json& json) {
    return Json(json.get_ref<const Json::object_t&>());
  });
}

std::string read_meta(const fs::path& run) {
  Json meta = Json::object();
  for (const int rank : list_ranks(run)) {
    for (const AttemptId id : list_attempts(run, rank)) {
      if (const auto part = unless_damaged(load_meta, attempt_folder(run, id))) meta.update(*part);
    }
    if (!meta.empty()) break;
  }
  return json_text(meta);
}

Fd lock_attempt(const fs::path& attempt, Role role) {
  return lock_file(attempt / files::lock, static_cast<int>(role));
}

bool is_locked(const fs::path& attempt, Role role) {
  return is_file_locked(attempt / files::lock, static_cast<int>(role)).value_or(false);
}

}  // namespace tensortap::detail
