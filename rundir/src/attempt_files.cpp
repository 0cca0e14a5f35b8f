#include "tensortap/rundir/attempt_files.h"

#include <fmt/format.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <thread>

#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// status.json is one page, so a kill cannot split its write. It starts with a checksum of the
// rest, since a read can still overlap one.
constexpr std::size_t status_size = 4096;
constexpr std::size_t checksum_field_size =
    std::string_view(R"({"xxh3":"0123456789abcdef",)").size();
constexpr std::size_t longest_sentence = 600;
constexpr std::chrono::nanoseconds heartbeat_life = std::chrono::seconds(60);

std::string checksum_field(std::string_view rest) {
  return fmt::format(R"({{"xxh3":"{:016x}",)", XXH3_64bits(rest.data(), rest.size()));
}

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <typename T>
std::optional<T> unless_null(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

/// Calls `convert` on the JSON in `text`, and blames `path` if either fails.
template <typename Convert>
auto parse(const fs::path& path, const std::optional<std::string>& text, Convert convert) {
  if (!text) throw DamageError(fmt::format("{} is missing", path.string()));
  try {
    return convert(Json::parse(*text));
  } catch (const Json::exception& error) {
    throw DamageError(fmt::format("{} is damaged: {}", path.string(), printable(error.what())));
  }
}

const std::string& this_boot_id() {
  static const std::string id =
      read_file("/proc/sys/kernel/random/boot_id").value_or("").substr(0, 36);
  return id;
}

RankStatus status_from_json(const Json& json) {
  RankStatus status;
  for (const RunState state : {RunState::finished, RunState::crashed}) {
    if (json.at("state").get<std::string>() == to_string(state)) status.state = state;
  }
  json.at("cause").get_to(status.cause);
  json.at("problem").get_to(status.problem);
  json.at("attempted").get_to(status.attempted);
  json.at("stored").get_to(status.stored);
  json.at("dropped").get_to(status.dropped);
  json.at("abandoned").get_to(status.abandoned);
  json.at("pending").get_to(status.pending);
  json.at("losses").get_to(status.losses);
  status.writer_pid = unless_null<int>(json.at("writer_pid"));
  status.step = unless_null<std::int64_t>(json.at("step"));
  json.at("ring_fill").get_to(status.ring_fill);
  json.at("heartbeat_ns").get_to(status.heartbeat_ns);
  return status;
}

/// Nothing if the file is missing or damaged.
std::optional<RankStatus> read_published_status(const fs::path& attempt) {
  const fs::path path = attempt / "status.json";
  for (int tries = 0; tries < 50; ++tries) {
    const auto text = read_file(path);
    if (!text || text->size() != status_size) break;
    if (text->starts_with(checksum_field(std::string_view(*text).substr(checksum_field_size)))) {
      return parse(path, text, status_from_json);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return std::nullopt;
}

bool is_live(const fs::path& attempt, const AttemptInfo& info, std::int64_t heartbeat_ns) {
  const auto trainer = is_file_locked(attempt / "lock", static_cast<int>(Role::trainer));
  if (trainer.value_or(false) || is_locked(attempt, Role::writer)) return true;
  if (trainer && info.boot_id == this_boot_id()) return false;
  // Another host's locks may not reach this one.
  return now_ns_since_epoch() - heartbeat_ns < heartbeat_life.count();
}

}  // namespace

AttemptInfo describe_this_process() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  AttemptInfo info;
  info.host = host.data();
  info.boot_id = this_boot_id();
  info.trainer_pid = ::getpid();
  info.started_ns = now_ns_since_epoch();
  return info;
}

NewAttempt create_attempt(const fs::path& run, int rank, const AttemptInfo& info) {
  const fs::path draft = rank_folder(run, rank) / fmt::format("attempt.{}.tmp", random_token());
  std::error_code error;
  fs::create_directories(draft, error);
  if (error) throw Error(fmt::format("cannot create {}: {}", draft.string(), error.message()));
  try {
    NewAttempt attempt;
    attempt.lock = lock_attempt(draft, Role::trainer);
    const Json json = {{"world_size", info.world_size},
                       {"host", info.host},
                       {"boot_id", info.boot_id},
                       {"trainer_pid", info.trainer_pid},
                       {"started_ns", info.started_ns},
                       {"ring", info.ring},
                       {"settings", Json::parse(info.settings)}};
    overwrite_file(draft / "attempt.json", dump(json, 2) + "\n");
    RankStatus status;
    status.heartbeat_ns = info.started_ns;
    write_status(draft, status);

    const auto earlier = list_attempts(run, rank);
    attempt.id = {.rank = rank, .attempt = earlier.empty() ? 0 : earlier.back().attempt + 1};
    for (;; ++attempt.id.attempt) {
      attempt.folder = attempt_folder(run, attempt.id);
      if (::rename(draft.c_str(), attempt.folder.c_str()) == 0) return attempt;
      if (errno != ENOTEMPTY && errno != EEXIST) throw_file_error("create", attempt.folder);
    }
  } catch (...) {
    fs::remove_all(draft, error);
    throw;
  }
}

AttemptInfo read_attempt_info(const fs::path& attempt) {
  const fs::path path = attempt / "attempt.json";
  return parse(path, read_file(path), [](const Json& json) {
    AttemptInfo info;
    json.at("world_size").get_to(info.world_size);
    json.at("host").get_to(info.host);
    json.at("boot_id").get_to(info.boot_id);
    json.at("trainer_pid").get_to(info.trainer_pid);
    json.at("started_ns").get_to(info.started_ns);
    json.at("ring").get_to(info.ring);
    info.settings = dump(json.at("settings"));
    return info;
  });
}

Fd lock_attempt(const fs::path& attempt, Role role) {
  return lock_file(attempt / "lock", static_cast<int>(role));
}

bool is_locked(const fs::path& attempt, Role role) {
  return is_file_locked(attempt / "lock", static_cast<int>(role)).value_or(false);
}

void write_status(const fs::path& attempt, const RankStatus& status) {
  const Json json = {{"state", to_string(status.state)},
                     {"cause", printable(status.cause).substr(0, longest_sentence)},
                     {"problem", printable(status.problem).substr(0, longest_sentence)},
                     {"attempted", status.attempted},
                     {"stored", status.stored},
                     {"dropped", status.dropped},
                     {"abandoned", status.abandoned},
                     {"pending", status.pending},
                     {"losses", status.losses},
                     {"writer_pid", or_null(status.writer_pid)},
                     {"step", or_null(status.step)},
                     {"ring_fill", status.ring_fill},
                     {"heartbeat_ns", status.heartbeat_ns}};
  std::string rest = dump(json).substr(1);
  rest.resize(status_size - checksum_field_size, ' ');
  rest.back() = '\n';
  overwrite_file(attempt / "status.json", checksum_field(rest) + rest);
}

void write_gaps(const fs::path& attempt, const std::vector<Gap>& gaps) {
  std::string text = "[";
  for (const Gap& gap : gaps) {
    text += text.size() == 1 ? "\n" : ",\n";
    text += dump({{"name", gap.name},
                  {"kind", to_string(gap.kind)},
                  {"mode", gap.mode},
                  {"first_step", gap.first_step},
                  {"last_step", gap.last_step},
                  {"count", gap.count},
                  {"reason", gap.reason}});
  }
  replace_file(attempt / "gaps.json", text + "\n]\n");
}

RankStatus read_status(const fs::path& run, AttemptId id) {
  const fs::path attempt = attempt_folder(run, id);
  const AttemptInfo info = read_attempt_info(attempt);
  auto published = read_published_status(attempt);
  const bool looks_live = !published || published->state == RunState::running;
  if (looks_live && !is_live(attempt, info, published ? published->heartbeat_ns : 0)) {
    // It may have ended in good order since the first read.
    published = read_published_status(attempt);
    const bool unreadable = !published;
    if (unreadable) published.emplace();
    if (published->state == RunState::running) {
      published->state = RunState::crashed;
      published->cause =
          unreadable ? "status.json is damaged or missing, so the end is unknown" : cause_both_died;
    }
  }
  RankStatus status = published.value_or(RankStatus());
  status.rank = id.rank;
  status.attempt = id.attempt;
  status.host = info.host;
  status.trainer_pid = info.trainer_pid;
  return status;
}

std::vector<Gap> read_gaps(const fs::path& run, AttemptId id) {
  const fs::path path = attempt_folder(run, id) / "gaps.json";
  const auto text = read_file(path);
  if (!text) return {};
  return parse(path, text, [&](const Json& json) {
    std::vector<Gap> gaps;
    for (const Json& entry : json) {
      gaps.push_back(
          {.name = entry.at("name"),
           .kind = parse_kind(entry.at("kind").get<std::string>()).value_or(Kind::tensor),
           .mode = entry.at("mode"),
           .first_step = entry.at("first_step"),
           .last_step = entry.at("last_step"),
           .count = entry.at("count"),
           .reason = entry.at("reason"),
           .rank = id.rank,
           .attempt = id.attempt});
    }
    return gaps;
  });
}

void reconcile(RankStatus& status, std::uint64_t stored) {
  status.stored = std::max(status.stored, stored);
  const std::uint64_t settled = status.stored + status.dropped + status.abandoned;
  status.attempted = std::max(status.attempted, settled);
  status.pending = status.attempted - settled;
  if (status.state != RunState::running && status.pending > 0) {
    status.losses["left_in_ring"] += status.pending;
    status.abandoned += std::exchange(status.pending, 0);
  }
}

}  // namespace tensortap::detail
