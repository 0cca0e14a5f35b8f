#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <random>
#include <thread>

#include "capture/recording.h"

namespace tensortap::testing {
namespace {

using Transport = Recording;

/// Keeps the run's writer stopped for as long as it lives.
class StoppedWriter {
 public:
  explicit StoppedWriter(const Reader& reader)
      : pid_(reader.status().ranks.at(0).writer_pid.value()) {
    ::kill(pid_, SIGSTOP);
    siginfo_t stopped{};
    ::waitid(P_PID, static_cast<id_t>(pid_), &stopped, WSTOPPED | WNOWAIT);
  }
  StoppedWriter(const StoppedWriter&) = delete;
  StoppedWriter& operator=(const StoppedWriter&) = delete;
  ~StoppedWriter() { ::kill(pid_, SIGCONT); }

 private:
  pid_t pid_;
};

TEST_F(Transport, EveryDtypeAndStrideComesBackBitForBit) {
  std::mt19937 random(3);
  std::vector<std::byte> storage(std::size_t{16} * 70 * 90);
  for (std::byte& byte : storage) byte = static_cast<std::byte>(random());
  const std::array<std::int64_t, 2> shape{70, 90};
  const std::vector<std::array<std::int64_t, 2>> layouts{
      {90, 1}, {1, 70}, {0, 1}, {0, 0}, {-90, 1}};

  Recorder recorder = open();
  for (std::uint8_t number = 1; element_size(DType{number}) != 0; ++number) {
    const DType dtype{number};
    const auto size = static_cast<std::int64_t>(element_size(dtype));
    std::vector<std::vector<std::byte>> expected;
    for (const auto& strides : layouts) {
      const std::byte* first = storage.data() + (strides[0] < 0 ? size * 69 * 90 : 0);
      auto& bytes = expected.emplace_back();
      for (std::int64_t index = 0; index < shape[0] * shape[1]; ++index) {
        const std::byte* at =
            first + (size * ((index / 90 * strides[0]) + (index % 90 * strides[1])));
        bytes.insert(bytes.end(), at, at + size);
      }
      ASSERT_EQ(recorder.log(to_string(dtype), {first, dtype, shape, strides}, 0),
                Outcome::recorded);
    }
    ASSERT_TRUE(recorder.flush());
    const auto records = reader().load_all(to_string(dtype), 0);
    ASSERT_EQ(records.size(), layouts.size());
    for (const Record& record : records) {
      EXPECT_EQ(record.dtype, dtype);
      EXPECT_EQ(record.shape, (Steps{70, 90}));
      EXPECT_TRUE(std::ranges::equal(record.bytes, expected.at(record.call))) << to_string(dtype);
    }
  }
}

TEST_F(Transport, AReaderThatRacesManyProducersSeesEachTensorOnceAndWhole) {
  constexpr int thread_count = 4;
  constexpr std::int64_t step_count = 150;
  // Empty, small, and larger than the ring, so that the threads' fragments interleave.
  const auto tensor = [](std::int64_t thread, std::int64_t step) {
    constexpr std::array<std::size_t, 6> sizes{0, 1, 9, 700, 5000, 40000};
    return counting_from((thread << 40) + (step << 20),
                         sizes.at(static_cast<std::size_t>(thread + step) % 6));
  };
  Recorder recorder = open();
  Follower follower = reader().follow();
  std::atomic<int> seen = 0;
  std::jthread trainer([&] {
    {
      std::vector<std::jthread> threads;
      threads.reserve(thread_count);
      for (int thread = 0; thread < thread_count; ++thread) {
        threads.emplace_back([&, thread] {
          for (std::int64_t step = 0; step < step_count; ++step) {
            // Proves that reading overlaps writing.
            while (step == step_count / 2 && seen == 0) std::this_thread::yield();
            EXPECT_EQ(recorder.log(std::to_string(thread), tensor(thread, step).view(), step),
                      Outcome::recorded);
          }
        });
      }
    }
    recorder.close();
  });

  std::array<std::int64_t, thread_count> next{};
  while (const auto record = follower.next()) {
    ++seen;
    const int thread = std::stoi(record->name);
    next.at(static_cast<std::size_t>(thread)) += record->step;
    EXPECT_TRUE(values_of<std::int64_t>(record) == tensor(thread, record->step).data);
  }
  EXPECT_EQ(seen, thread_count * step_count);
  for (const std::int64_t sum : next) EXPECT_EQ(sum, step_count * (step_count - 1) / 2);
  const Status status = reader().status();
  EXPECT_EQ(status.state, RunState::finished);
  EXPECT_EQ(status.attempted, std::uint64_t{thread_count * step_count});
  EXPECT_EQ(status.stored, status.attempted);
}

TEST_F(Transport, UnderDropAFullRingLosesExactlyWhatItReports) {
  Recorder recorder = open({}, {{"ring.on_full", "drop"}});
  const auto fragmented = counting_from(0, 9000);
  Steps kept;
  std::uint64_t dropped = 0;
  for (const std::int64_t first : {0, 100}) {
    {
      const StoppedWriter stopped(reader());
      for (std::int64_t step = first; step < first + 10; ++step) {
        const Outcome outcome = recorder.log("x", fragmented.view(), step);
        if (outcome == Outcome::recorded) kept.push_back(step);
        if (outcome == Outcome::dropped) ++dropped;
      }
    }
    ASSERT_TRUE(recorder.flush());
  }
  EXPECT_EQ(reader().steps("x"), kept);
  for (const std::int64_t step : kept) {
    EXPECT_TRUE(values_of<std::int64_t>(reader().load("x", step)) == fragmented.data);
  }
  const Status status = reader().status();
  EXPECT_EQ(status.attempted, 20U);
  EXPECT_EQ(status.stored, kept.size());
  EXPECT_EQ(status.losses.at("ring_full"), dropped);
  const auto gaps = reader().gaps("x");
  ASSERT_EQ(gaps.size(), 2U);
  EXPECT_EQ(gaps[0].last_step, 9);
  EXPECT_EQ(gaps[1].first_step, kept.back() + 1);
  EXPECT_EQ(gaps[0].count + gaps[1].count, dropped);
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(Transport, UnderDropATensorLargerThanTheRingIsDroppedWithThatReason) {
  Recorder recorder = open({}, {{"ring.on_full", "drop"}});
  const auto huge = counting_from(0, 40000);
  EXPECT_EQ(recorder.log("huge", huge.view(), 0), Outcome::dropped);
  EXPECT_EQ(recorder.log("huge", huge.view(), 1), Outcome::dropped);
  recorder.close();
  EXPECT_EQ(reader().status().losses.at("too_large"), 2U);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(contains(warnings[0], "Raise ring.size"));
}

TEST_F(Transport, ATensorThatIsCutShortStaysUnseenAndCountsOnce) {
  Recorder recorder = open({}, {{"ring.block_timeout", "20ms"}});
  const auto huge = counting_from(0, 40000);
  {
    const StoppedWriter stopped(reader());
    EXPECT_EQ(recorder.log("huge", huge.view(), 0), Outcome::dropped);
  }
  recorder.set("ring.block_timeout", "60s");
  ASSERT_TRUE(recorder.flush());
  EXPECT_EQ(recorder.log("huge", huge.view(), 1), Outcome::recorded);
  recorder.close();
  EXPECT_EQ(reader().steps("huge"), Steps{1});
  EXPECT_FALSE(reader().load("huge", 0));
  const Status status = reader().status();
  EXPECT_EQ(std::tuple(status.attempted, status.stored, status.dropped, status.abandoned),
            std::tuple(2U, 1U, 1U, 0U));
}

TEST_F(Transport, ATrainerThatDiesInsideACopyAbandonsThatRecordOnly) {
  const pid_t child = ::fork();
  if (child == 0) {
    static_cast<void>(std::signal(SIGSEGV, [](int) { ::kill(::getpid(), SIGKILL); }));
    Recorder recorder = open();
    recorder.log("before", 1.5, 6);
    const void* unreadable = ::mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const std::int64_t size = 1024;
    recorder.log("fatal", {.data = unreadable, .shape = {&size, 1}}, 7);
    ::_exit(1);
  }
  ::waitpid(child, nullptr, 0);
  for (Follower until_the_end = reader().follow(); until_the_end.next();) {
  }
  const Status status = reader().status();
  EXPECT_EQ(status.state, RunState::crashed);
  EXPECT_EQ(std::tuple(status.attempted, status.stored, status.abandoned), std::tuple(2U, 1U, 1U));
  EXPECT_EQ(values_of<double>(reader().load("before", 6)), std::vector{1.5});
  const Gap gap = reader().gaps("fatal").at(0);
  EXPECT_EQ(std::tuple(gap.first_step, gap.count, gap.reason), std::tuple(7, 1U, "half_written"));
}

TEST_F(Transport, ClosingUnderOtherThreadsKeepsAllThatTheyWereToldWasRecorded) {
  Recorder recorder = open();
  std::atomic<std::uint64_t> recorded = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int thread = 0; thread < 3; ++thread) {
      threads.emplace_back([&] {
        while (recorder.log("x", 1.0, 0) == Outcome::recorded) ++recorded;
      });
    }
    while (recorded < 3000) std::this_thread::yield();
    recorder.close();
  }
  const Status status = reader().status();
  EXPECT_GE(status.stored, recorded);
  EXPECT_LE(status.attempted, recorded + 3);
  EXPECT_EQ(warnings, Names{});
}

}  // namespace
}  // namespace tensortap::testing
