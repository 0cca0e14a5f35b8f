#include "lifecycle/writer_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <sstream>

#include "lifecycle/open_engines.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/file.h"
#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/rundir/attempt_files.h"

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

pid_t spawn(const WriterCommand& command, std::vector<std::string> environment) {
  std::vector<std::string> arguments = command.arguments;
  arguments.insert(arguments.begin(), command.program);
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(environment);
  const bool can_log =
      static_cast<bool>(Fd(::open(command.log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)));

  const std::unique_lock no_forks = hold_back_forks();  // a child would keep the lock for good
  Fd lock;
  if (command.ring_fd >= 0) {
    const Fd taken = lock_attempt(command.attempt, Role::writer);
    lock = Fd(::fcntl(taken.get(), F_DUPFD_CLOEXEC, wire::lock_fd + 1));
    if (!lock) throw Error(fmt::format("cannot lock {} for its writer", command.attempt.string()));
  }

  // None of the trainer's streams: whoever reads them would wait for the writer too.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(
      &files, STDOUT_FILENO, can_log ? command.log.c_str() : "/dev/null", O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  if (command.ring_fd >= 0) {
    posix_spawn_file_actions_adddup2(&files, command.ring_fd, wire::ring_fd);
    posix_spawn_file_actions_adddup2(&files, lock.get(), wire::lock_fd);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  pid_t pid = 0;
  const int cause = ::posix_spawn(&pid, argv[0], &files, &attributes, argv.data(), envp.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (cause != 0) {
    errno = cause;
    throw_file_error("start the writer", command.program);
  }
  return pid;
}

/// Waits for `pid` and says how it failed, or gives empty text. Leaves it to be reaped, so that
/// its number is not reused meanwhile.
std::string await_exit(pid_t pid) {
  siginfo_t end{};
  while (::waitid(P_PID, static_cast<id_t>(pid), &end, WEXITED | WNOWAIT) != 0) {
    if (errno != EINTR) return "ended in an unknown way";
  }
  if (end.si_code != CLD_EXITED) return fmt::format("was killed by signal {}", end.si_status);
  return end.si_status == 0 ? "" : fmt::format("exited with status {}", end.si_status);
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
  pid_t pid = 0;  ///< 0 between two writers
  bool stopped = false;
  bool done = false;
  std::string last_failure;

  void run() noexcept {
    std::chrono::nanoseconds back_off{0};
    std::unique_lock lock(mutex);
    while (true) {
      const auto started = Clock::now();
      try {
        if (pid == 0) pid = spawn(command, environment);
        lock.unlock();
        const std::string failure = await_exit(pid);
        lock.lock();
        ::waitpid(std::exchange(pid, 0), nullptr, WNOHANG);
        done = failure.empty() || (!stopped && events.had_finished && events.had_finished());
        if (!done) last_failure = failure;
      } catch (const std::exception&) {
        if (!lock) lock.lock();
        last_failure = "could not start";
      }
      changed.notify_all();
      if (done || stopped) return;

      if (Clock::now() - started > 2s) back_off = 0s;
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
  watch_->pid = spawn(watch_->command, watch_->environment);
  thread_ = std::thread([watch = watch_] { watch->run(); });
}

bool WriterProcess::wait_until_done(std::chrono::nanoseconds timeout) noexcept {
  std::unique_lock lock(watch_->mutex);
  return watch_->changed.wait_for(lock, timeout, [&] { return watch_->done; });
}

std::string WriterProcess::last_failure() const {
  const std::scoped_lock lock(watch_->mutex);
  return watch_->last_failure;
}

void WriterProcess::stop_restarting() noexcept {
  if (!thread_.joinable()) return;
  std::unique_lock lock(watch_->mutex);
  watch_->stopped = true;
  const bool running = watch_->pid != 0;
  lock.unlock();
  watch_->changed.notify_all();
  if (running) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void WriterProcess::kill() noexcept {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(watch_->mutex);
    watch_->stopped = true;
    if (watch_->pid != 0) ::kill(watch_->pid, SIGKILL);
  }
  watch_->changed.notify_all();
  thread_.join();
}

}  // namespace tensortap::detail
