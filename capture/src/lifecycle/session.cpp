#include "lifecycle/session.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/protocol/journal_reader.h"
#include "tensortap/protocol/wire.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::uint64_t default_ring_size = std::uint64_t{256} << 20U;
/// For the journal beside the ring.
constexpr std::uint64_t spare_room = std::uint64_t{64} << 10U;
/// Tells the params.yaml that tensortap wrote from one that the user keeps in the same folder.
constexpr std::string_view settings_heading = "# The settings of this tensortap run.\n";

[[noreturn]] void throw_ring_does_not_fit(std::uint64_t size) {
  throw Error(fmt::format(
      "ring.size is {}, but /dev/shm has {} free. {} a container with a larger --shm-size.",
      format_size(size), format_size(ring::Memory::free_space()),
      size > min_ring_size ? "Lower ring.size, or start" : "Make room there, or start"));
}

std::uint64_t choose_ring_size(const Settings& settings) {
  const std::uint64_t free = ring::Memory::free_space();
  // DataLoader workers and NCCL need the rest.
  const std::uint64_t share = free / 4 - std::min(free / 4, spare_room);
  const std::uint64_t size =
      settings.ring_size.value_or(std::clamp(share, min_ring_size, default_ring_size));
  if (size + spare_room > free) throw_ring_does_not_fit(size);
  return size;
}

}  // namespace

Session::Session(const fs::path& run, Rank rank, const SettingsStack& settings, const Host& host,
                 Warnings& warnings)
    : run_(run.empty() ? run : fs::absolute(run)), world_size_(rank.world_size) {
  const Settings values = settings.resolve("");
  if (!detail::records(values, rank.rank)) {
    stand_aside(rank, values, warnings);
    return;
  }
  program_ = find_writer(host.writer);
  // Before anything is made or overwritten, unless recovery may yet make room.
  if (!holds_run(run_) || values.run_if_exists != IfExists::resume) choose_ring_size(values);
  rank_lock_ = claim_rank(run_, rank, values, host);
  attempt_.id.rank = rank.rank;
  recover_earlier_attempts(program_,
                           std::max<std::chrono::nanoseconds>(values.ring_block_timeout, 10s));
  open_attempt(settings, warnings, [] {});
}

Session::Session(Session& previous, const SettingsStack& settings, Warnings& warnings,
                 const std::function<void()>& end_previous)
    : run_(previous.run_),
      program_(previous.program_),
      world_size_(previous.world_size_),
      rank_lock_(std::move(previous.rank_lock_)) {
  attempt_.id.rank = previous.rank();
  open_attempt(settings, warnings, end_previous);
}

void Session::open_attempt(const SettingsStack& settings, Warnings& warnings,
                           const std::function<void()>& before_ring) {
  AttemptInfo info = describe_this_process();
  info.world_size = world_size_;
  info.ring = fmt::format("{}{}-{}", wire::ring_name_prefix, info.trainer_pid, random_token());
  info.settings = settings.effective().dump(-1, ' ', false, Value::error_handler_t::replace);
  attempt_ = create_attempt(run_, rank(), info);
  try {
    before_ring();
    start(program_, info.ring, choose_ring_size(settings.resolve("")));
    save_settings(settings.to_yaml(), warnings);
  } catch (...) {
    if (writer_) writer_->kill();
    ring::Memory::remove(info.ring);
    std::error_code ignored;
    fs::remove_all(attempt_.folder, ignored);
    throw;
  }
}

void Session::stand_aside(Rank rank, const Settings& settings, Warnings& warnings) {
  attempt_.id.rank = rank.rank;
  const std::vector<int> chosen = settings.capture_ranks.value_or(std::vector<int>());
  if (rank.rank == 0 && !chosen.empty() && chosen.front() >= rank.world_size) {
    warnings.once("capture.ranks", [&] {
      return fmt::format(
          "capture.ranks starts at {}, but this job's last rank is {}, so nothing is recorded.",
          chosen.front(), rank.world_size - 1);
    });
  }
  // The Recorder's parts are built on a ring, so they get the smallest, which has no name.
  const std::string name =
      fmt::format("{}{}-{}", wire::ring_name_prefix, ::getpid(), random_token());
  try {
    memory_.emplace(ring::Memory::create(name));
    ring::Memory::remove(name);
    memory().initialise(min_ring_size);
  } catch (const std::system_error& error) {
    throw Error(fmt::format("{}. Check that /dev/shm is writable.", error.what()));
  }
}

void Session::recover_earlier_attempts(const fs::path& program, std::chrono::nanoseconds patience) {
  for (const AttemptId id : list_attempts(run_, rank())) {
    const fs::path earlier = attempt_folder(run_, id);
    try {
      const std::string name = read_attempt_info(earlier).ring;
      if (name.empty() || !ring::Memory::exists(name) || is_locked(earlier, Role::writer)) continue;
    } catch (const DamageError&) {
      continue;
    }
    WriterProcess recovery(
        {.program = program, .arguments = {"--recover", earlier}, .log = earlier / "writer.log"},
        {});
    const auto deadline = Clock::now() + patience;
    while (!recovery.wait_until_done(10ms) && recovery.last_failure().empty() &&
           Clock::now() < deadline) {
    }
  }
}

void Session::start(const fs::path& program, const std::string& ring_name,
                    std::uint64_t ring_size) {
  try {
    // The writer starts before the ring has any size, so that it can clean up after a trainer
    // that is killed while allocating.
    ring::Memory& memory = memory_.emplace(ring::Memory::create(ring_name));
    writer_.emplace(
        WriterCommand{.program = program,
                      .arguments = {folder()},
                      .log = folder() / "writer.log",
                      .ring_fd = memory.fd(),
                      .attempt = folder()},
        WriterEvents{.had_finished =
                         [this, &memory] {
                           return ring_ready_ &&
                                  wire::mailbox_of(memory.regions()).writer_done != 0;
                         },
                     .keeps_dying =
                         [this](const std::string& failure) { publish_without_writer(failure); }});
    memory.initialise(ring_size);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::no_space_on_device) throw_ring_does_not_fit(ring_size);
    throw Error(
        fmt::format("{}. Check that /dev/shm is writable, or lower ring.size.", error.what()));
  }
  ring_ready_ = true;

  const wire::Mailbox& mailbox = wire::mailbox_of(memory().regions());
  const auto deadline = Clock::now() + 2s;
  while (mailbox.writer_ready == 0 && writer().last_failure().empty() && Clock::now() < deadline) {
    if (writer().wait_until_done(500us)) break;
  }
}

void Session::save_settings(const std::string& yaml, Warnings& warnings) const {
  const std::string text = std::string(settings_heading) + yaml;
  replace_file(folder() / "params.yaml", text);
  const fs::path shared = run_ / "params.yaml";
  const auto before = read_file(shared);
  if (before && !before->starts_with(settings_heading)) {
    warnings.once("params.yaml", [&] {
      return fmt::format("{} is not tensortap's, so it was left alone. The settings are in {}.",
                         shared.string(), (folder() / "params.yaml").string());
    });
  } else if (!before || rank() == 0) {
    replace_file(shared, text);
  }
}

void Session::publish_without_writer(const std::string& writer_failure) noexcept {
  try {
    if (!ring_ready_) return;
    const Fd lock = lock_attempt(folder(), Role::writer);
    if (!lock) return;
    JournalReader journal(memory());
    // Readers take what is stored from the segments.
    RankStatus status = journal.status(0);
    status.problem =
        fmt::format("the writer {}: see {}", writer_failure, (folder() / "writer.log").string());
    write_status(folder(), status);
    if (status.dropped > 0) write_gaps(folder(), journal.gaps());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the Recorder has warned
  }
}

void Session::release(bool writer_finished) noexcept {
  writer().stop_restarting();
  if (!writer_finished) {
    if (const std::string failure = writer().last_failure(); !failure.empty()) {
      publish_without_writer(failure);
    }
  }
  memory().detach();
  attempt_.lock.close();
  rank_lock_.close();
}

void Session::close_after_fork() noexcept {
  memory().close_after_fork();
  attempt_.lock.close();
  rank_lock_.close();
}

}  // namespace tensortap::detail
