#include "transport/urgent_commits.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tensortap::detail {

void UrgentCommits::commit(OnFull on_full) noexcept {
  using namespace std::chrono_literals;
  const std::uint32_t end = producer_.head().position;
  producer_.wake_consumer();
  if (on_full == OnFull::drop) return;
  // A scaler's overflows recur for as long as the job runs, so the waits get a hundredth of it.
  const auto start = Clock::now();
  const Clock::duration allowed = 500ms + ((start - began_) / 100) - Clock::duration(waited_);
  const auto deadline = start + std::min<Clock::duration>(allowed, 250ms);
  const auto wait = [&] {
    while (true) {
      const std::uint32_t progress = producer_.progress();
      // The writer releases room only after it has committed, and cannot pass a GPU's reservation.
      const bool committed = static_cast<std::int32_t>(header_.tail.load().position - end) >= 0;
      if (committed || producer_.oldest_is_reserved() || Clock::now() >= deadline) return;
      producer_.wait_for_progress(progress, 5ms);
    }
  };
  if (host_.run_blocking) {
    host_.run_blocking(wait);
  } else {
    wait();
  }
  waited_ += (Clock::now() - start).count();
}

}  // namespace tensortap::detail
