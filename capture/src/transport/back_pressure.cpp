#include "transport/back_pressure.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::nanoseconds longest_sleep = 50ms;
constexpr std::chrono::nanoseconds event_interval = 200us;  // an event that passes wakes nobody

}  // namespace

BackPressure::BackPressure(Session& session, ring::Producer& producer, const Host& host,
                           Warnings& warnings)
    : session_(session),
      producer_(producer),
      mailbox_(wire::mailbox_of(session.memory().regions())),
      host_(host),
      warnings_(warnings) {}

void BackPressure::run_blocking(const std::function<void()>& wait) noexcept {
  if (host_.run_blocking) {
    host_.run_blocking(wait);
  } else {
    wait();
  }
}

std::optional<Clock::time_point> BackPressure::stalled_since() {
  const std::scoped_lock lock(mutex_);
  const bool gpu_has_resumed = gpu_stalled_ && !producer_.oldest_is_reserved();
  if (gpu_has_resumed || producer_.progress() != progress_at_stall_) stall_began_.reset();
  return stall_began_;
}

void BackPressure::note_stall(std::uint32_t progress, Clock::time_point since) {
  gpu_stalled_ = producer_.oldest_is_reserved() && relieve_();
  const std::scoped_lock lock(mutex_);
  progress_at_stall_ = progress;
  stall_began_ = since;
}

ring::Claim BackPressure::claim_when_full(ring::Request request, FullPolicy policy,
                                          wire::Reason& reason) noexcept {
  const bool blocks = policy.on_full == OnFull::block;
  Clock::duration waited{};
  Clock::duration for_gpu{};
  ring::Claim claim;
  relieve_();
  if (blocks && mailbox_.cannot_store == 0 && !stalled_since()) {
    run_blocking([&] {
      while (true) {
        const std::uint32_t progress = producer_.progress();
        claim = producer_.try_claim(request);
        if (claim || mailbox_.cannot_store != 0) return;
        const auto now = Clock::now();
        if (waited >= policy.timeout) return note_stall(progress, now - waited);
        const bool holding = relieve_();
        const bool held_up = holding && producer_.oldest_is_reserved();
        producer_.wake_consumer();
        producer_.wait_for_progress(
            progress, std::min(policy.timeout - waited, holding ? event_interval : longest_sleep));
        // Any longer, and it was this process that stood still: suspended, or in a debugger.
        const Clock::duration slept = std::min(Clock::now() - now, 2 * longest_sleep);
        waited += slept;
        if (held_up) for_gpu += slept;
      }
    });
  }

  if (claim) {
    note_wait(Clock::now() - (waited - for_gpu));
  } else if (mailbox_.cannot_store != 0) {
    reason = wire::Reason::cannot_store;
    warn_cannot_store();
  } else if (blocks) {
    reason = gpu_stalled_ ? wire::Reason::gpu_failed : wire::Reason::writer_stalled;
    warn_stalled(policy.timeout);
  } else {
    reason = wire::Reason::ring_full;
    warnings_.once("ring_full", [] {
      return "The ring is full and ring.on_full is drop, so records are being dropped and counted. "
             "Capture less, or raise ring.size.";
    });
  }
  return claim;
}

void BackPressure::note_wait(Clock::time_point began) {
  const auto now = Clock::now();
  std::unique_lock lock(mutex_);
  if (waits_ == 0 || began - window_began_ > 20s) {
    window_began_ = last_wait_ended_ = began;
    waited_ = {};
    waits_ = 0;
  }
  // Threads that wait side by side count once.
  waited_ += std::max(now, last_wait_ended_) - std::max(began, last_wait_ended_);
  last_wait_ended_ = std::max(now, last_wait_ended_);
  const std::chrono::duration<double> waited = waited_;
  const std::chrono::duration<double> window = now - window_began_;
  if (++waits_ < 4 || waited < 1s || waited < 0.05 * window) return;
  lock.unlock();
  warnings_.once("slow", [&] {
    return fmt::format(
        "Storing is slower than capture: training spent {:.0f}% of the last {:.1f}s waiting for "
        "room in the ring. Capture fewer tensors or steps (every=, StatsListener), use a faster "
        "disk, or set ring.on_full to drop.",
        100 * (waited / window), window.count());
  });
}

bool BackPressure::while_progressing(std::chrono::nanoseconds patience,
                                     const std::function<bool(std::uint32_t)>& wait) {
  bool done = false;
  run_blocking([&] {
    std::uint32_t progress = producer_.progress();
    auto since = stalled_since().value_or(Clock::now());
    producer_.wake_consumer();
    while (!(done = wait(progress))) {
      if (const std::uint32_t latest = producer_.progress(); latest != progress) {
        progress = latest;
        since = Clock::now();
      } else if (Clock::now() - since >= patience) {
        return note_stall(progress, since);
      }
    }
  });
  if (!done) warn_stalled(patience);
  warn_if_cannot_store();
  return done;
}

bool BackPressure::flush(std::chrono::nanoseconds patience) noexcept {
  relieve_();
  const std::uint64_t ticket = ++mailbox_.flush_requested;
  // Closing on another thread answers too: it blanks the mailbox.
  const auto answered = [&] {
    return mailbox_.flush_answered >= ticket || mailbox_.flush_requested < ticket;
  };
  const bool done = while_progressing(patience, [&](std::uint32_t progress) {
    const std::chrono::nanoseconds nap = relieve_() ? event_interval : 10ms;
    if (!answered()) producer_.wait_for_progress(progress, std::min(patience, nap));
    return answered();
  });
  return done && mailbox_.cannot_store == 0;
}

void BackPressure::wait_for_relief(std::chrono::nanoseconds patience) noexcept {
  run_blocking([&] {
    const auto began = Clock::now();
    while (relieve_() && Clock::now() - began < patience) {
      std::this_thread::sleep_for(event_interval);
    }
  });
}

bool BackPressure::finish(RunState state, std::string_view cause,
                          std::chrono::nanoseconds patience) noexcept {
  mailbox_.crash_cause.set(cause);
  mailbox_.ending = state;
  return while_progressing(
      patience, [&](std::uint32_t) { return session_.writer().wait_until_done(longest_sleep); });
}

void BackPressure::warn_cannot_store() noexcept {
  warnings_.once("cannot_store", [&] {
    return fmt::format(
        "Storing has paused: {}. Training goes on, and what does not fit in the ring is dropped "
        "and counted until storing resumes. If the job ends first, `tensortap recover {}` stores "
        "what the ring holds.",
        mailbox_.problem.get(), session_.run().string());
  });
}

void BackPressure::pass_on_notices() noexcept {
  const std::uint8_t given = mailbox_.notices_given;
  const unsigned fresh = given & ~unsigned{notices_passed_on_.exchange(given)};
  for (std::size_t notice = 0; notice < wire::notice_count; ++notice) {
    if (((fresh >> notice) & 1U) == 0) continue;
    warnings_.once(wire::notice_names[notice], [&] { return mailbox_.notices[notice].get(); });
  }
}

void BackPressure::warn_stalled(std::chrono::nanoseconds waited) noexcept {
  if (gpu_stalled_) {
    return warnings_.once("gpu stalled", [&] {
      return fmt::format(
          "The GPU has not delivered a record for {}. Training goes on, and what does not fit in "
          "the ring is dropped and counted until it does. If the GPU is only that far behind, "
          "raise ring.block_timeout or ring.size.",
          format_duration(waited));
    });
  }
  warnings_.once("stalled", [&] {
    const std::string failure = session_.writer().last_failure();
    const std::string detail =
        failure.empty() ? ""
                        : fmt::format(" (it {}: see {})", failure, session_.log_file().string());
    return fmt::format(
        "The writer has stalled for {}{}. Training goes on, and what does not fit in the ring is "
        "dropped and counted until it resumes. If the job ends first, `tensortap recover {}` "
        "stores what the ring holds.",
        format_duration(waited), detail, session_.run().string());
  });
}

}  // namespace tensortap::detail
