#include "lifecycle/open_engines.h"

#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "tensortap/capture/engine.h"

namespace tensortap::detail {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<Engine*> engines;
};

Registry& registry() {
  // Never destroyed: a Recorder with static storage may outlive anything that is.
  static Registry& instance = *new Registry;
  return instance;
}

void close_all_at_exit() {
  std::vector<std::shared_ptr<Engine>> engines;
  {
    const std::scoped_lock lock(registry().mutex);
    for (Engine* engine : registry().engines) engines.push_back(engine->weak_from_this().lock());
  }
  for (const auto& engine : engines) {
    if (engine) engine->close_at_exit();
  }
}

void silence_all_in_child() {
  for (Engine* engine : registry().engines) engine->silence_after_fork();
  registry().engines.clear();
  registry().mutex.unlock();
}

}  // namespace

std::unique_lock<std::mutex> hold_back_forks() {
  static std::once_flag installed;
  std::call_once(installed, [] {
    ::pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                     silence_all_in_child);
    static_cast<void>(std::atexit(close_all_at_exit));
  });
  return std::unique_lock(registry().mutex);
}

void add_open_engine(Engine& engine) {
  const std::unique_lock lock = hold_back_forks();
  registry().engines.push_back(&engine);
}

void remove_open_engine(Engine& engine) noexcept {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().engines, &engine);
}

}  // namespace tensortap::detail
