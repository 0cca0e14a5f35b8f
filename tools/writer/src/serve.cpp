#include "tensortap/writer/serve.h"

#include <chrono>
#include <thread>

#include "drain/drain.h"
#include "drain/trainer_end.h"
#include "tensortap/core/clock.h"
#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"

namespace tensortap::writer {

void serve(const std::string& ring_name, int trainer_pid) {
  using namespace detail;
  using namespace std::chrono_literals;
  const HeldFolder attempt{Fd(wire::folder_fd)};
  ring::Memory memory = ring::Memory::adopt(wire::ring_fd);
  // The writer before this one, or a look for dead rings, may hold it for a moment longer.
  for (const auto deadline = Clock::now() + 2s; !memory.lock_as_consumer();) {
    if (Clock::now() > deadline) throw Error("another writer has this attempt");
    std::this_thread::sleep_for(1ms);
  }
  const TrainerEnd trainer(trainer_pid);
  while (!memory.attach() && memory.producer_alive()) std::this_thread::sleep_for(500us);
  drain(attempt, memory, ring_name, trainer);
}

}  // namespace tensortap::writer
