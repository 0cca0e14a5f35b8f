// What a Recorder promises to many threads. These link no Reader, so that the build for
// ThreadSanitizer stays small, and take the counts from the writer's status.

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "routing/routing.h"
#include "support/temp_folder.h"
#include "tensortap/recorder.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/run_folder.h"

namespace tensortap::testing {
namespace {

/// Repeats `work` on three threads, as often as it is allowed to.
class Crowd {
 public:
  Crowd(const std::function<void(int)>& work, std::int64_t rounds) : left_(rounds) {
    for (int number = 0; number < 3; ++number) {
      threads_.emplace_back([this, work, number](const std::stop_token& stop) {
        // Relaxed, so that this orders nothing which the Recorder should.
        while (!stop.stop_requested()) {
          if (left_.load(std::memory_order_relaxed) <= 0) continue;
          work(number);
          left_.fetch_sub(1, std::memory_order_relaxed);
        }
      });
    }
  }

  /// Returns halfway, so that what the caller does next meets the rest.
  void allow(std::int64_t rounds) {
    left_.fetch_add(rounds, std::memory_order_relaxed);
    while (left_.load(std::memory_order_relaxed) > rounds / 2) std::this_thread::yield();
  }

 private:
  std::atomic<std::int64_t> left_;
  std::vector<std::jthread> threads_;
};

TEST(Threads, EachSeesTheStepModeAndPlanOfOneStep) {
  Config config;
  config.add(Value::parse(R"({"modes": {"validate": {"capture.enabled": false}}})"));
  detail::Routing routing(config, {}, {});
  std::atomic<int> inside = 0;
  std::atomic<int> mixed = 0;
  const Crowd crowd(
      [&](int) {
        const detail::Moment moment = routing.steps.now();
        if (moment.token == 0) return;
        ++inside;
        const bool trains = moment.step % 2 == 0;
        if (moment.plan->enabled != trains || (moment.due != 0) != trains ||
            moment.token != static_cast<std::uint64_t>(moment.step) + 1) {
          ++mixed;
        }
      },
      INT64_MAX);
  for (std::int64_t step = 0; step < 20'000 || inside < 1000; ++step) {
    routing.steps.begin(step, step % 2 == 0 ? "train" : "validate");
    routing.steps.end();
  }
  EXPECT_EQ(mixed, 0);
}

TEST(Threads, RecordsAddUpWhileStepsAndSettingsChangeAndTheJobRollsBack) {
  // The ring is never gone round. The writer's process orders its reuse, which the sanitizer cannot
  // see; the ring's own tests cover that.
  const TempFolder folder;
  Recorder recorder(
      folder / "run",
      {TensorListener("*"), StatsListener("*"), HistogramListener("*"), NormListener("*")},
      {{"ring.size", "32MiB"}, {"store.min_free", 0}}, {.warn = [](std::string_view) {}});
  const std::array<float, 64> values{1, 2, 3};
  const std::array<std::int64_t, 1> shape{64};
  std::atomic<std::uint64_t> logged = 0;
  {
    Crowd crowd(
        [&](int number) {
          const TensorView tensor{.data = values.data(), .dtype = DType::float32, .shape = shape};
          recorder.record("shared", tensor);
          recorder.record("own " + std::to_string(number), tensor);
          if (recorder.log("number", number, 0) == Outcome::recorded) ++logged;
        },
        0);
    for (const std::int64_t number : {0, 1, 2, 3, 1, 2, 3, 4}) {
      const Scope step = recorder.step(number);
      const Scope scope = recorder.scoped({{"ring.block_timeout", 20 + number}});
      recorder.trigger("look");
      crowd.allow(60);
    }
  }
  recorder.close();

  const std::vector<detail::AttemptId> attempts = detail::list_attempts(folder / "run");
  ASSERT_EQ(attempts.size(), 2U);
  std::uint64_t stored = 0;
  for (const detail::AttemptId id : attempts) {
    const RankStatus status = detail::read_status(folder / "run", id);
    EXPECT_GT(status.stored, 100U);
    EXPECT_EQ(status.attempted, status.stored + status.dropped + status.abandoned);
    stored += status.stored;
  }
  EXPECT_GT(stored, logged);
}

}  // namespace
}  // namespace tensortap::testing
