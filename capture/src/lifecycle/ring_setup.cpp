#include "lifecycle/ring_setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lifecycle/writer_process.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/protocol/ring_names.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::uint64_t default_ring_size = std::uint64_t{256} << 20U;
/// For the journal beside the ring.
constexpr std::uint64_t spare_room = std::uint64_t{64} << 10U;

void run_writer_once(const fs::path& writer, std::vector<std::string> arguments,
                     std::chrono::nanoseconds patience) {
  WriterProcess process({.program = writer, .arguments = std::move(arguments)}, {});
  process.stop_restarting();
  const auto deadline = Clock::now() + patience;
  while (!process.wait_until_done(10ms) && process.last_failure().empty() &&
         Clock::now() < deadline) {
  }
}

}  // namespace

void throw_ring_does_not_fit(std::uint64_t size) {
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

void clean_up_dead_rings(const fs::path& writer, std::chrono::nanoseconds patience) {
  if (!list_dead_rings().empty()) run_writer_once(writer, {"--clean-up"}, patience);
}

void recover_earlier_attempts(const fs::path& writer, const fs::path& run, int rank,
                              std::chrono::nanoseconds patience) {
  for (const AttemptId id : list_attempts(run, rank)) {
    const fs::path earlier = attempt_folder(run, id);
    const std::string ring = read_attempt_info(earlier).ring;
    if (is_ring_name(ring) && !ring::Memory::is_in_use(ring)) {
      run_writer_once(writer, {"--recover", earlier}, patience);
    }
  }
}

}  // namespace tensortap::detail
