#include "lifecycle/session.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lifecycle/ring_setup.h"
#include "tensortap/core/clock.h"
#include "tensortap/error.h"
#include "tensortap/protocol/journal_reader.h"
#include "tensortap/protocol/ring_names.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Tells the params.yaml that tensortap wrote from one that the user keeps in the same folder.
constexpr std::string_view settings_heading = "# The settings of this tensortap run.\n";

}  // namespace

Session::Session(const fs::path& run, Rank rank, const SettingsStack& settings, const Host& host,
                 Warnings& warnings)
    : run_(run.empty() ? run : fs::absolute(run)), rank_(std::move(rank)), meta_(host.meta) {
  check_meta(meta_);
  const Settings values = settings.resolve("");
  if (!detail::records(values, rank_.rank)) {
    stand_aside(values, warnings);
    return;
  }
  program_ = find_writer(host.writer);
  const auto patience = std::max<std::chrono::nanoseconds>(values.ring_block_timeout, 10s);
  clean_up_dead_rings(program_, patience);
  // Before the launch is joined, since that asks how far the earlier ones came.
  recover_earlier_attempts(program_, run_, rank_.rank, patience);
  choose_ring_size(values);  // fails before anything is made or overwritten
  claim_ = std::make_shared<RankClaim>(claim_rank(run_, rank_, values, host));
  open_attempt(settings, warnings, [] {});
}

Session::Session(Session& previous, const SettingsStack& settings, Warnings& warnings,
                 const std::function<void()>& end_previous)
    : run_(previous.run_), rank_(previous.rank_), program_(previous.program_) {
  // Whatever is in its place now is another job's.
  if (previous.folder_.is_deleted()) throw Error(fmt::format("{} was deleted", run_.string()));
  claim_ = previous.claim_;
  run_ = claim_->run.location();
  open_attempt(settings, warnings, end_previous);
}

void Session::stand_aside(const Settings& settings, Warnings& warnings) {
  const std::vector<int> chosen = settings.capture_ranks.value_or(std::vector<int>());
  if (rank() == 0 && !chosen.empty() && chosen.front() >= rank_.world_size) {
    warnings.once("capture.ranks", [&] {
      return fmt::format(
          "capture.ranks starts at {}, but this job's last rank is {}, so nothing is recorded.",
          chosen.front(), rank_.world_size - 1);
    });
  }
  // The Recorder's parts are built on a ring, so they get the smallest, which has no name.
  const std::string name = new_ring_name();
  try {
    memory_.emplace(ring::Memory::create(name));
    ring::Memory::remove(name);
    memory().initialise(min_ring_size);
  } catch (const std::system_error& error) {
    throw Error(fmt::format("{}. Check that /dev/shm is writable.", error.what()));
  }
}

void Session::open_attempt(const SettingsStack& settings, Warnings& warnings,
                           const std::function<void()>& before_ring) {
  AttemptInfo info = describe_this_process();
  info.world_size = rank_.world_size;
  info.job = rank_.job;
  info.launch = claim_->launch;
  info.ring = new_ring_name();
  info.settings = settings.effective().dump(-1, ' ', false, Value::error_handler_t::replace);
  attempt_ = create_attempt(run_, rank(), info, meta_);
  try {
    folder_ = HeldFolder(attempt_.folder);
    save_settings(settings.to_yaml(), warnings);
    before_ring();
    start(info.ring, choose_ring_size(settings.resolve("")));
  } catch (...) {
    if (writer_) {
      writer_->stop_restarting();
      memory().detach();  // which the writer takes for the trainer's end
      writer_->wait_until_done(2s);
    }
    ring::Memory::remove(info.ring);
    std::error_code ignored;
    fs::remove_all(attempt_.folder, ignored);
    throw;
  }
}

void Session::start(const std::string& ring_name, std::uint64_t ring_size) {
  try {
    // The writer starts before the ring has any size, so that it can clean up after a trainer
    // that is killed while allocating.
    ring::Memory& memory = memory_.emplace(ring::Memory::create(ring_name));
    writer_.emplace(
        WriterCommand{.program = program_,
                      // The folder is there for `ps` to show.
                      .arguments = {ring_name, std::to_string(::getpid()), attempt_.folder},
                      .ring_fd = memory.fd(),
                      .attempt = &folder_},
        WriterEvents{
            .had_finished =
                [this, &memory] {
                  return ring_ready_ && wire::mailbox_of(memory.regions()).writer_done != 0;
                },
            .progress =
                [this, &memory] {
                  return ring_ready_ ? memory.regions().header->released.load() : 0;
                },
            .keeps_dying =
                [this](const std::string& failure) { publish_without_writer(failure, false); }});
    memory.initialise(ring_size);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::no_space_on_device) throw_ring_does_not_fit(ring_size);
    throw Error(
        fmt::format("{}. Check that /dev/shm is writable, or lower ring.size.", error.what()));
  }
  wire::Mailbox& mailbox = wire::mailbox_of(memory().regions());
  mailbox.attempt_location.set(attempt_.folder.native());
  ring_ready_ = true;

  const auto deadline = Clock::now() + 2s;
  while ((mailbox.writer_ready == 0 || writer().is_starting()) && writer().last_failure().empty() &&
         Clock::now() < deadline) {
    if (writer().wait_until_done(500us)) break;
  }
}

fs::path Session::log_file() const { return attempt_.folder / files::writer_log; }

fs::path Session::names_file() const {
  if (!claim_) return {};
  return (rank() == 0 ? claim_->run : folder_).path() / files::tensor_names;
}

void Session::save_settings(const std::string& yaml, Warnings& warnings) const {
  const std::string text = std::string(settings_heading) + yaml;
  const fs::path own = attempt_.folder / files::settings;
  replace_file(own, text);
  const fs::path shared = run_ / files::settings;
  const std::string before = read_file(shared).value_or("");
  if (!before.empty() && !before.starts_with(settings_heading)) {
    warnings.once(files::settings, [&] {
      return fmt::format("{} is not tensortap's, so it was left alone. The settings are in {}.",
                         shared.string(), own.string());
    });
  } else if (before.empty() || rank() == 0) {
    replace_file(shared, text);
  }
}

void Session::publish_without_writer(const std::string& writer_failure, bool last_word) noexcept {
  try {
    if (!ring_ready_) return;
    const Fd lock = lock_attempt(folder_.path(), Role::writer);
    if (!lock) return;
    JournalReader journal(memory());
    // Readers take what is stored from the segments.
    RankStatus status = journal.status(0);
    if (!last_word) {
      status.state = RunState::running;
      status.cause.clear();
    }
    status.problem = fmt::format("the writer {}: see {}", writer_failure, log_file().string());
    write_status(folder_.path(), status);
    if (status.dropped > 0) write_gaps(folder_.path(), journal.gaps());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the Recorder has warned
  }
}

void Session::release(bool writer_finished) noexcept {
  writer().stop_restarting();
  if (!writer_finished) {
    if (const std::string failure = writer().last_failure(); !failure.empty()) {
      publish_without_writer(failure, true);
    }
  }
  memory().detach();
  attempt_.lock.close();
  folder_.close();
  claim_.reset();
}

void Session::close_after_fork() noexcept {
  memory().close_after_fork();
  attempt_.lock.close();
  folder_.close();
  if (!claim_) return;
  claim_->lock.close();
  claim_->run.close();
}

}  // namespace tensortap::detail
