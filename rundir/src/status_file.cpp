#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <thread>
#include <utility>

#include "json_file.h"
#include "strict_readers.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/file_names.h"
#include "tensortap/status.h"

namespace tensortap {

std::string_view to_string(RunState state) noexcept {
  switch (state) {
    case RunState::running:
      return "running";
    case RunState::finished:
      return "finished";
    case RunState::crashed:
      return "crashed";
  }
  return "unknown";
}

}  // namespace tensortap

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;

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

RankStatus status_from(const Json& json) {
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
  status.writer_pid = optional_member<int>(json, "writer_pid");
  status.step = optional_member<std::int64_t>(json, "step");
  // Format 1 knows only the step of the latest record.
  status.last_train_step = json.contains("last_train_step")
                               ? optional_member<std::int64_t>(json, "last_train_step")
                               : status.step;
  json.at("ring_fill").get_to(status.ring_fill);
  json.at("heartbeat_ns").get_to(status.heartbeat_ns);
  status.bytes_per_second = optional_member<double>(json, "bytes_per_second");
  status.disk_room = optional_member<std::uint64_t>(json, "disk_room");
  return status;
}

bool is_live(const fs::path& attempt, const AttemptInfo& info, std::int64_t heartbeat_ns) {
  const auto trainer = is_file_locked(attempt / files::lock, static_cast<int>(Role::trainer));
  if (trainer.value_or(false) || is_locked(attempt, Role::writer)) return true;
  if (trainer && info.boot_id == describe_this_process().boot_id) return false;
  // Another host's locks may not reach this one.
  return now_ns_since_epoch() - heartbeat_ns < heartbeat_life.count();
}

}  // namespace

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
                     {"last_train_step", or_null(status.last_train_step)},
                     {"ring_fill", status.ring_fill},
                     {"heartbeat_ns", status.heartbeat_ns},
                     {"bytes_per_second", or_null(status.bytes_per_second)},
                     {"disk_room", or_null(status.disk_room)}};
  std::string rest = json_text(json).substr(1);
  rest.resize(status_size - checksum_field_size, ' ');
  rest.back() = '\n';
  overwrite_file(attempt / files::status, checksum_field(rest) + rest);
}

std::optional<RankStatus> load_status(const fs::path& attempt) {
  const fs::path path = attempt / files::status;
  for (int tries = 0; tries < 50; ++tries) {
    const auto text = read_file(path);
    if (!text) return std::nullopt;
    if (text->size() != status_size) break;
    if (text->starts_with(checksum_field(std::string_view(*text).substr(checksum_field_size)))) {
      return convert_json(path, *text, status_from);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  throw_damaged(path, "it is cut off or fails its checksum");
}

RankStatus read_status(const fs::path& run, AttemptId id) {
  const fs::path attempt = attempt_folder(run, id);
  const AttemptInfo info = read_attempt_info(attempt);
  auto published = unless_damaged(load_status, attempt);
  const bool looks_live = !published || published->state == RunState::running;
  if (looks_live && !is_live(attempt, info, published ? published->heartbeat_ns : 0)) {
    // It may have ended in good order since the first read.
    published = unless_damaged(load_status, attempt);
    const bool unreadable = !published;
    if (unreadable) published.emplace();
    if (published->state == RunState::running) {
      published->state = RunState::crashed;
      published->cause = unreadable ? "status.json is damaged or missing, so the end is unknown"
                                    : "the trainer and its writer both died";
      published->last_records_unknown = true;
    }
  }
  RankStatus status = published.value_or(RankStatus());
  status.rank = id.rank;
  status.attempt = id.attempt;
  status.host = info.host;
  if (info.trainer_pid != 0) status.trainer_pid = info.trainer_pid;
  return status;
}

std::string describe_growth(double bytes_per_second, double seconds_until_full) {
  constexpr double year = 365 * 86400.0;
  const std::chrono::seconds left(static_cast<std::int64_t>(std::min(seconds_until_full, year)));
  return fmt::format(
      "The run grows by {} an hour. At that rate the disk is full in {}.",
      format_size(static_cast<std::uint64_t>(std::min(bytes_per_second * 3600, 1e18))),
      seconds_until_full < year ? format_duration(left) : "over a year");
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
