#include "tensortap/writer/serve.h"

#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <thread>
#include <vector>

#include "drain/drain.h"
#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"

namespace tensortap::writer {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using namespace std::chrono_literals;

/// Keeps nothing of the trainer's alive, and leaves its own end to the trainer's.
void stand_apart_from_trainer() {
  std::vector<int> inherited;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : inherited) {
    if (fd > wire::lock_fd) ::close(fd);
  }
  fs::current_path("/");

  // Schedulers send these to every process of a job, just when its last records matter most.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ}) {
    static_cast<void>(std::signal(signal, SIG_IGN));
  }
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);

  // Waking up must not push the trainer off its core.
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

}  // namespace

void serve(const fs::path& attempt) {
  stand_apart_from_trainer();
  ring::Memory memory = ring::Memory::adopt(wire::ring_fd);
  if (!memory.lock_as_consumer()) throw Error("another writer has this attempt");
  while (!memory.attach() && memory.producer_alive()) std::this_thread::sleep_for(500us);
  drain(attempt, memory);
}

}  // namespace tensortap::writer
