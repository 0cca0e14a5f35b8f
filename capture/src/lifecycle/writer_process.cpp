#include "lifecycle/writer_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <sstream>
#include <utility>

#include "lifecycle/open_engines.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/file.h"
#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view writer_name = "tensortap-writer";

/// Blocks every signal on this thread for a while, so that a new thread or process starts so.
class SignalsBlocked {
 public:
  SignalsBlocked() noexcept {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// The trainer may call setenv while the watching thread starts a writer, so it needs a copy.
std::vector<std::string> copy_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    entries.emplace_back(*entry);
  }
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// A writer that has been started.
struct Spawned {
  pid_t starter = 0;  ///< the trainer's child, which forks the writer
  Fd exit_status;     ///< a pipe that ends when the writer does
};

Spawned spawn(const WriterCommand& command, std::vector<std::string> environment) {
  std::vector<std::string> arguments = command.arguments;
  arguments.insert(arguments.begin(), command.program);
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(environment);

  const std::unique_lock no_forks = hold_back_forks();  // a child would keep these open for good
  // Copies lie above the numbers that they get in the writer, so that none replaces another.
  std::vector<std::pair<Fd, int>> inherited;
  const auto hand_on = [&](int fd, int number) {
    inherited.emplace_back(Fd(::fcntl(fd, F_DUPFD_CLOEXEC, wire::exit_status_fd + 1)), number);
    if (!inherited.back().first) throw_file_error("start the writer", command.program);
  };
  std::array<int, 2> pipe{-1, -1};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) throw_file_error("start the writer", command.program);
  Spawned spawned{.exit_status = Fd(pipe[0])};
  hand_on(Fd(pipe[1]).get(), wire::exit_status_fd);

  // None of the trainer's streams: whoever reads them would wait for the writer too.
  const Fd nothing = open_file("/dev/null", O_RDWR);
  Fd log;
  if (command.attempt != nullptr) {
    const fs::path& folder = command.attempt->path();
    hand_on(command.ring_fd, wire::ring_fd);
    hand_on(lock_attempt(folder, Role::writer).get(), wire::lock_fd);
    hand_on(command.attempt->fd(), wire::folder_fd);
    log = Fd(::open((folder / files::writer_log).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
                    0666));
  }
  hand_on(nothing.get(), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    hand_on((log ? log : nothing).get(), stream);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [fd, number] : inherited) {
    posix_spawn_file_actions_adddup2(&actions, fd.get(), number);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const int cause =
      ::posix_spawn(&spawned.starter, argv[0], &actions, &attributes, argv.data(), envp.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) {
    errno = cause;
    throw_file_error("start the writer", command.program);
  }
  return spawned;
}

std::string describe_exit(int status) {
  return status == 0 ? "" : fmt::format("exited with status {}", status);
}

/// Reaps it, and says how it failed or gives empty text. So it does if the trainer has reaped it.
std::string await_starter(pid_t starter) {
  siginfo_t end{};
  if (::waitid(P_PID, static_cast<id_t>(starter), &end, WEXITED) != 0) return "";
  if (end.si_code != CLD_EXITED) return fmt::format("was killed by signal {}", end.si_status);
  return describe_exit(end.si_status);
}

/// Likewise for the writer itself.
std::string await_writer(const Fd& exit_status) {
  std::string failure = "was killed, or crashed";
  for (unsigned char status = 0; ::read(exit_status.get(), &status, 1) == 1;) {
    failure = describe_exit(status);
  }
  return failure;
}

}  // namespace

fs::path find_writer(const fs::path& guess) {
  // NOLINTBEGIN(concurrency-mt-unsafe): at set-up only
  const char* chosen = std::getenv("TENSORTAP_WRITER");
  const char* search_path = std::getenv("PATH");
  // NOLINTEND(concurrency-mt-unsafe)
  if (chosen != nullptr && *chosen != '\0') return fs::absolute(chosen);

  std::error_code ignored;
  std::vector<fs::path> candidates{
      guess, fs::read_symlink("/proc/self/exe", ignored).parent_path() / writer_name};
  std::istringstream folders(search_path != nullptr ? search_path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with('/')) candidates.push_back(fs::path(folder) / writer_name);
  }
  for (const fs::path& candidate : candidates) {
    if (::access(candidate.c_str(), X_OK) == 0) return fs::absolute(candidate);
  }
  throw Error(fmt::format(
      "cannot find the program {} at {}, beside this program or on PATH. Install it, or name it "
      "in TENSORTAP_WRITER.",
      writer_name, guess.string()));
}

struct WriterProcess::Watch {
  WriterCommand command;
  WriterEvents events;
  std::vector<std::string> environment = copy_environment();

  std::mutex mutex;
  std::condition_variable changed;
  std::optional<Spawned> writer;  ///< unset between two writers
  bool stopped = false;
  bool done = false;
  std::string last_failure;

  /// Gives up `lock` while it waits. No signal interrupts it, since the thread blocks them all.
  std::string await_end(Spawned& spawned, std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    std::string failure = await_starter(spawned.starter);
    lock.lock();
    spawned.starter = 0;
    lock.unlock();
    if (failure.empty()) failure = await_writer(spawned.exit_status);
    lock.lock();
    // A process that ends may close the pipe a moment before it gives up its locks.
    const auto deadline = Clock::now() + 1s;
    while (!stopped && command.attempt != nullptr &&
           is_locked(command.attempt->path(), Role::writer) && Clock::now() < deadline) {
      changed.wait_for(lock, 200us);
    }
    return failure;
  }

  void run() noexcept {
    std::chrono::nanoseconds back_off{0};
    std::uint64_t progress = 0;
    std::unique_lock lock(mutex);
    while (true) {
      const auto started = Clock::now();
      try {
        if (!writer) writer = spawn(command, environment);
        const std::string failure = await_end(*writer, lock);
        writer.reset();
        done = failure.empty() || (!stopped && events.had_finished && events.had_finished());
        if (!done) last_failure = failure;
      } catch (const std::exception&) {
        if (!lock) lock.lock();
        writer.reset();
        last_failure = "could not start";
      }
      changed.notify_all();
      if (done || stopped) return;

      const std::uint64_t before = std::exchange(progress, events.progress ? events.progress() : 0);
      if (progress > before || Clock::now() - started > 2s) back_off = 0s;
      if (back_off >= 20ms && events.keeps_dying) events.keeps_dying(last_failure);
      if (changed.wait_for(lock, back_off, [&] { return stopped; })) return;
      back_off = std::clamp<std::chrono::nanoseconds>(2 * back_off, 5ms, 500ms);
    }
  }
};

WriterProcess::WriterProcess(WriterCommand command, WriterEvents events)
    : watch_(std::make_shared<Watch>()) {
  watch_->command = std::move(command);
  watch_->events = std::move(events);
  const SignalsBlocked blocked;
  watch_->writer = spawn(watch_->command, watch_->environment);
  thread_ = std::thread([watch = watch_] { watch->run(); });
}

bool WriterProcess::wait_until_done(std::chrono::nanoseconds timeout) noexcept {
  std::unique_lock lock(watch_->mutex);
  return watch_->changed.wait_for(lock, timeout, [&] { return watch_->done; });
}

bool WriterProcess::is_starting() const {
  const std::scoped_lock lock(watch_->mutex);
  return watch_->writer && watch_->writer->starter != 0;
}

std::string WriterProcess::last_failure() const {
  const std::scoped_lock lock(watch_->mutex);
  return watch_->last_failure;
}

void WriterProcess::stop_restarting() noexcept {
  if (!thread_.joinable()) return;
  std::unique_lock lock(watch_->mutex);
  watch_->stopped = true;
  const bool running = watch_->writer.has_value();
  lock.unlock();
  watch_->changed.notify_all();
  if (running) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

}  // namespace tensortap::detail
