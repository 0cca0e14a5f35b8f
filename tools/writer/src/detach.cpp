#include "tensortap/writer/detach.h"

#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <system_error>
#include <vector>

#include "tensortap/protocol/wire.h"

namespace tensortap::writer {
namespace {

void stand_apart_from_trainer() {
  ::setsid();
  std::vector<int> inherited;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : inherited) {
    if (fd > detail::wire::exit_status_fd) ::close(fd);
  }
  std::filesystem::current_path("/");

  // Schedulers send these to every process of a job, just when its last records matter most. Held
  // back and not ignored, so that the writer can tell which came.
  sigset_t held;
  sigemptyset(&held);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ}) {
    sigaddset(&held, signal);
  }
  pthread_sigmask(SIG_SETMASK, &held, nullptr);

  // Waking up must not push the trainer off its core.
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

}  // namespace

int run_detached(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
  if (child > 0) ::_exit(0);
  unsigned char status = 0;
  try {
    stand_apart_from_trainer();
    work();
  } catch (const std::exception& error) {
    std::cerr << "tensortap-writer: " << error.what() << '\n';
    status = 2;
  }
  [[maybe_unused]] const auto unheard = ::write(detail::wire::exit_status_fd, &status, 1);
  return status;
}

}  // namespace tensortap::writer
