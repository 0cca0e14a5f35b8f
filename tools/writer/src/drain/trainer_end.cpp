#include "drain/trainer_end.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <sstream>
#include <string_view>
#include <utility>

namespace tensortap::writer {
namespace {

// Spelt out, since the C library's headers may be older than the kernel.
constexpr long pidfd_open_call = 434;
struct PidfdInfo {
  std::uint64_t mask = 0;
  std::array<std::uint32_t, 13> ids{};
  std::int32_t exit_code = 0;
};
constexpr std::uint64_t pidfd_info_exit = 1U << 3U;  // from Linux 6.15
constexpr unsigned long pidfd_get_info = _IOWR(0xFF, 11, PidfdInfo);

constexpr int exit_patience_ms = 200;

std::string signal_name(int signal) {
  static constexpr auto names =
      std::to_array<std::pair<int, std::string_view>>({{SIGHUP, "SIGHUP"},
                                                       {SIGINT, "SIGINT"},
                                                       {SIGQUIT, "SIGQUIT"},
                                                       {SIGILL, "SIGILL"},
                                                       {SIGABRT, "SIGABRT"},
                                                       {SIGBUS, "SIGBUS"},
                                                       {SIGFPE, "SIGFPE"},
                                                       {SIGKILL, "SIGKILL"},
                                                       {SIGUSR1, "SIGUSR1"},
                                                       {SIGSEGV, "SIGSEGV"},
                                                       {SIGUSR2, "SIGUSR2"},
                                                       {SIGPIPE, "SIGPIPE"},
                                                       {SIGALRM, "SIGALRM"},
                                                       {SIGTERM, "SIGTERM"},
                                                       {SIGXCPU, "SIGXCPU"}});
  for (const auto& [number, name] : names) {
    if (number == signal) return fmt::format("signal {} ({})", signal, name);
  }
  return fmt::format("signal {}", signal);
}

/// One that was sent to the whole job, and so to this process too, which holds it back.
std::optional<int> signal_for_job() {
  sigset_t pending;
  sigpending(&pending);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    if (sigismember(&pending, signal) == 1) return signal;
  }
  return std::nullopt;
}

}  // namespace

TrainerEnd::TrainerEnd(int pid)
    : process_(static_cast<int>(::syscall(pidfd_open_call, pid, 0))),
      stat_file_(::open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC)) {}

std::optional<int> TrainerEnd::wait_status() const {
  // It gives up its lock on the ring a little before it has ended, and also when it calls exec.
  pollfd ended{.fd = process_.get(), .events = POLLIN, .revents = 0};
  if (process_) ::poll(&ended, 1, exit_patience_ms);

  // Any kernel tells until the parent has reaped it, in the 52nd field.
  std::string stat(2048, '\0');
  if (const ssize_t size = ::pread(stat_file_.get(), stat.data(), stat.size(), 0); size > 0) {
    stat.resize(static_cast<std::size_t>(size));
    std::istringstream fields(stat.substr(stat.rfind(')') + 1));
    std::string state;
    std::string skipped;
    int status = 0;
    fields >> state;
    for (int field = 4; field < 52; ++field) fields >> skipped;
    if (fields >> status && state == "Z" && status != 0) return status;
  }
  PidfdInfo info{.mask = pidfd_info_exit};
  if (::ioctl(process_.get(), pidfd_get_info, &info) == 0 && (info.mask & pidfd_info_exit) != 0) {
    return info.exit_code;
  }
  return std::nullopt;
}

std::string TrainerEnd::describe() const {
  const std::string died = "the trainer died without closing its Recorder";
  const std::optional<int> status = wait_status();
  if (status && WIFSIGNALED(*status)) {
    return fmt::format("{}: it was killed by {}", died, signal_name(WTERMSIG(*status)));
  }
  if (status) return fmt::format("{}: it exited with status {}", died, WEXITSTATUS(*status));
  const std::optional<int> signal = signal_for_job();
  return signal ? fmt::format("{}, after its job was sent {}", died, signal_name(*signal)) : died;
}

}  // namespace tensortap::writer
