#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "capture/late_gpu.h"
#include "capture/recording.h"
#include "tensortap/capture/engine.h"

namespace tensortap::testing {
namespace {

using Losses = std::map<std::string, std::uint64_t>;
const Config async_copy{{"gpu.async_copy", true}};

struct Device : Recording {
  /// As a hook does. Stream 0 stands for the host.
  void take(Recorder& recorder, const std::string& name, const TensorView& view,
            std::uint64_t stream = 1, bool provisional = false) {
    const auto engine = detail::engine_of(recorder);
    detail::Site& site = *engine->router().site(name);
    LateTensor tensor(gpu, stream, view);
    if (stream == 0 ||
        !engine->taker().take_on_device(site, tensor, {.provisional = provisional})) {
      waits += stream != 0 ? 1 : 0;
      engine->taker().take(site, view, {.provisional = provisional});
    }
  }

  /// Every record in the order of the store, with all that it holds.
  Names story() {
    Names lines;
    for (Follower all = reader().follow("*", {}, true); const auto record = all.next();) {
      const auto bytes = record->stats ? std::as_bytes(std::span(&*record->stats, 1))
                                       : std::span<const std::byte>(record->bytes);
      const std::string_view data(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      lines.push_back(std::to_string(record->seq) + ' ' + record->name + ' ' +
                      std::to_string(record->step) + ' ' +
                      std::to_string(std::hash<std::string_view>()(data)));
    }
    return lines;
  }

  /// Steps with more bytes than the ring, on the host alone or on it and two streams.
  Names train(const std::string& name, std::uint64_t places, const Config& config) {
    run = folder / name;
    Recorder recorder = open({StatsListener("*"), NormListener({"grad/*", "act/1"}),
                              TensorListener({"act/[0-5]", "grad/0"}), HistogramListener("act/7")},
                             config);
    std::minstd_rand random(5);
    for (int step = 0; step < 8; ++step) {
      const Scope scope = recorder.step(step);
      for (int layer = 0; layer < 14; ++layer) {
        const auto values = counting_from(step + layer, 1 + random() % (step == 3 ? 50000 : 9000));
        const bool gradient = layer >= 8;  // each of three is taken twice
        take(recorder,
             gradient ? "grad/" + std::to_string(layer % 3) : "act/" + std::to_string(layer),
             values.view(), random() % places, gradient);
      }
      recorder.log("loss", 1.0 * step);
    }
    recorder.close();
    EXPECT_EQ(reader().status().attempted, reader().status().stored);
    return story();
  }

  LateGpu gpu;
  std::atomic<int> waits = 0;
  Values<std::int64_t> small = counting_from(1, 10);
  Values<std::int64_t> in_fragments = counting_from(0, 10000);
};

TEST_F(Device, LateCopiesGiveTheRecordsOfTheHostInTheSameOrder) {
  const Names expected = train("host", 1, {});
  ASSERT_GT(expected.size(), 180U);
  EXPECT_EQ(train("defaults", 3, {}), expected);
  EXPECT_EQ(gpu.direct_copies, 0);

  waits = 0;
  EXPECT_EQ(train("pinned", 3, async_copy), expected);
  EXPECT_LE(waits, 8);  // for the histogram
  EXPECT_GT(gpu.direct_copies, 50);
  EXPECT_GT(gpu.overtakings, 20);
  EXPECT_TRUE(gpu.pinned.empty());

  gpu.pins = false;
  gpu.direct_copies = 0;
  EXPECT_EQ(train("staged", 3, async_copy), expected);
  EXPECT_EQ(gpu.direct_copies, 0);
  EXPECT_TRUE(std::ranges::any_of(warnings, [](auto& text) { return contains(text, "not pin"); }));
}

TEST_F(Device, AStepsStatisticsComeInOneTransferWithoutReplacedPartialSums) {
  Recorder recorder = open({StatsListener("*"), NormListener("*")});
  gpu.runs = false;
  for (int step = 0; step < 3; ++step) {
    const Scope scope = recorder.step(step, step == 2 ? "validate" : "train");
    take(recorder, "act/a", small.view());
    for (int pass = 0; pass < 4; ++pass) take(recorder, "grad/a", small.view(), 1, true);
  }
  EXPECT_EQ(std::tuple(gpu.fetches, gpu.rows_fetched, waits.load()), std::tuple(3, 6U, 0));
  EXPECT_EQ(reader().names(), Names{});
  gpu.runs = true;
  ASSERT_TRUE(recorder.flush());
  EXPECT_EQ(reader().steps("grad/a"), (Steps{0, 1}));
  EXPECT_DOUBLE_EQ(values_of<double>(reader().load("norm/__all__", 0)).at(0), std::sqrt(2 * 385.0));
  EXPECT_EQ(warnings, Names{});
}

TEST_F(Device, ThreadsThatHoldRoomInAFullRingFreeItForEachOther) {
  Recorder recorder = open({StatsListener("*"), TensorListener("*")}, async_copy);
  const auto name = [](std::uint64_t stream, int index) {
    return std::to_string(stream) + '/' + std::to_string(index);
  };
  {
    const Scope scope = recorder.step(0);
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (std::uint64_t stream = 0; stream < 3; ++stream) {
      threads.emplace_back([&, stream] {
        for (int index = 0; index < 10; ++index) {
          take(recorder, name(stream, index), counting_from(index, 10000).view(), stream);
        }
      });
    }
  }
  recorder.close();
  EXPECT_EQ(reader().status().stored, 60U);
  for (std::uint64_t index = 0; index < 30; ++index) {
    const int first = static_cast<int>(index / 3);
    ASSERT_EQ(values_of<std::int64_t>(reader().load(name(index % 3, first), 0)),
              counting_from(first, 10000).data);
  }
}

TEST_F(Device, UnderDropAFullRingWaitsForNothing) {
  Recorder recorder =
      open({TensorListener("*")},
           {{"gpu.async_copy", true}, {"ring.on_full", "drop"}, {"ring.block_timeout", "1000s"}});
  gpu.runs = false;
  for (int step = 0; step < 5; ++step) {
    const Scope scope = recorder.step(step);
    take(recorder, "a", in_fragments.view());
  }
  gpu.runs = true;
  recorder.close();
  EXPECT_EQ(reader().steps("a"), (Steps{0, 1}));
  EXPECT_EQ(reader().status().losses, (Losses{{"ring_full", 3}}));
}

TEST_F(Device, AGpuThatHangsCostsOneTimeoutAndItsRecords) {
  gpu.runs = false;
  {
    Recorder recorder = open({StatsListener("*"), TensorListener("*")},
                             {{"gpu.async_copy", true}, {"ring.block_timeout", "20ms"}});
    for (int step = 0; step < 5; ++step) {
      const Scope scope = recorder.step(step);
      take(recorder, "a", in_fragments.view());
    }
  }
  const Status status = reader().status();
  EXPECT_EQ(std::tuple(status.attempted, status.losses),
            std::tuple(10U, Losses{{"gpu_failed", 10}}));
  ASSERT_EQ(warnings.size(), 2U);
  EXPECT_TRUE(contains(warnings[0], "The GPU has not delivered"));
  // The driver still holds the ring, so its addresses must not be given to anything else.
  ASSERT_FALSE(gpu.pinned.empty());
  EXPECT_EQ(::msync(gpu.pinned.data(), gpu.pinned.size(), MS_ASYNC), 0);
}

TEST_F(Device, CaptureGoesOnOnceAStalledGpuDoes) {
  Recorder recorder =
      open({TensorListener("*")}, {{"gpu.async_copy", true}, {"ring.block_timeout", "20ms"}});
  gpu.runs = false;
  for (int step = 0; step < 8; ++step) {
    if (step == 4) {
      while (!gpu.under_way.empty()) gpu.complete_one();
      gpu.runs = true;
      recorder.set("ring.block_timeout", "60s");
    }
    const Scope scope = recorder.step(step);
    take(recorder, "a", in_fragments.view());
  }
  recorder.close();
  EXPECT_EQ(reader().steps("a"), (Steps{0, 1, 4, 5, 6, 7}));
  EXPECT_EQ(reader().status().losses, (Losses{{"gpu_failed", 2}}));
}

TEST_F(Device, AFailureLosesItsOwnRecordsAndCountsEachOnce) {
  Recorder recorder = open({TensorListener("whole"), NormListener("part*")}, async_copy);
  for (int step = 0; step < 7; ++step) {
    // A step has three fragments and then its statistics.
    gpu.failing_copy = step < 4 ? gpu.copies + step : -1;
    gpu.has_memory = step != 4;
    {
      const Scope scope = recorder.step(step);
      take(recorder, "whole", in_fragments.view());
      take(recorder, "part on the host", small.view(), 0);
      take(recorder, "part", small.view());
    }
    ASSERT_TRUE(recorder.flush());
  }
  recorder.close();
  EXPECT_EQ(reader().steps("whole"), (Steps{3, 5, 6}));
  EXPECT_EQ(reader().steps("norm/__all__"), (Steps{0, 1, 2, 5, 6}));
  EXPECT_EQ(values_of<std::int64_t>(reader().load("whole", 5)), in_fragments.data);
  EXPECT_EQ(reader().status().losses, (Losses{{"gpu_failed", 8}}));
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(warnings[0].ends_with("an illegal access"));
}

TEST_F(Device, DuringAGraphCaptureNothingTouchesTheGpu) {
  Recorder recorder = open({StatsListener("*"), TensorListener("*")}, async_copy);
  gpu.runs = false;
  {
    const Scope scope = recorder.step(0);
    take(recorder, "before", small.view());
    gpu.capturing = true;
    take(recorder, "inside", small.view());
    LateTensor value(gpu, 1, small.view());
    EXPECT_EQ(detail::engine_of(recorder)->taker().log_on_device("logged", value, {}),
              Outcome::dropped);
  }
  EXPECT_FALSE(recorder.flush());
  gpu.capturing = false;
  gpu.runs = true;
  ASSERT_TRUE(recorder.flush());
  EXPECT_EQ(reader().names(), Names{"before"});
  EXPECT_EQ(std::tuple(reader().status().stored, reader().status().losses),
            std::tuple(2U, Losses{{"cuda_graph", 3}}));
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(Device, AKillAbandonsWhatHadNotArrivedAndNamesIt) {
  const pid_t child = ::fork();
  if (child == 0) {
    Recorder recorder = open({StatsListener("stats"), TensorListener("whole")}, async_copy);
    gpu.runs = false;
    const Scope scope = recorder.step(7);
    take(recorder, "stats", small.view());
    take(recorder, "whole", in_fragments.view());
    recorder.log("after", 1.5);
    ::kill(::getpid(), SIGKILL);
  }
  ::waitpid(child, nullptr, 0);
  EXPECT_EQ(story().size(), 1U);
  EXPECT_EQ(values_of<double>(reader().load("after", 7)), std::vector{1.5});
  EXPECT_EQ(reader().status().losses, (Losses{{"half_written", 2}}));
  for (const char* name : {"stats", "whole"}) EXPECT_EQ(reader().gaps(name).at(0).first_step, 7);
}

}  // namespace
}  // namespace tensortap::testing
