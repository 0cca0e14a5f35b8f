#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <thread>

#include "capture/recording.h"
#include "gpu/cuda/gpu.h"
#include "gpu/stand_in/fixture.h"
#include "tensortap/capture/engine.h"

namespace tensortap::testing {
namespace {

using Losses = std::map<std::string, std::uint64_t>;

detail::DeviceTensor on_stream(const TensorView& view, std::uintptr_t stream, int device = 0) {
  return {.view = view, .dense = true, .device = device, .stream = stream_number(stream)};
}

struct Device : Recording {
  /// As a hook does. Stream 0 stands for the host.
  void take(Recorder& recorder, const std::string& name, const TensorView& view,
            std::uint64_t stream = 1, bool provisional = false) {
    const auto engine = detail::engine_of(recorder);
    detail::Site& site = *engine->router().site(name);
    const detail::DeviceItem item{&site, on_stream(view, stream, device)};
    if (stream == 0 ||
        engine->taker().take_on_device({&item, 1}, {.provisional = provisional}) == 0) {
      waits += stream != 0 ? 1 : 0;
      engine->taker().take(site, view, {.provisional = provisional});
    }
  }

  /// Every record in the order of the store, with all that it holds.
  Names story() {
    Names lines;
    for (Follower all = reader().follow("*", {}, true); const auto record = all.next();) {
      std::string data(reinterpret_cast<const char*>(record->bytes.data()), record->bytes.size());
      // The last digits of sums differ from the host's.
      if (const auto& stats = record->stats) {
        data = fmt::format("{} {} {} {:.9g}", stats->count, stats->min, stats->max, stats->std);
      } else if (record->name.starts_with("norm/")) {
        data = fmt::format("{:.9g}", values_of<double>(record).at(0));
      } else if (record->kind == Kind::histogram) {
        data = fmt::format("{}", reader().histogram(record->name, record->step).value().counts);
      }
      lines.push_back(std::to_string(record->seq) + ' ' + record->name + ' ' +
                      std::to_string(record->step) + ' ' +
                      std::to_string(std::hash<std::string_view>()(data)));
    }
    return lines;
  }

  /// Steps with more bytes than the ring, on the host alone or on it and two streams.
  Names train(const std::string& name, std::uint64_t places, const Config& config) {
    run = folder / name;
    Recorder recorder =
        open({StatsListener("*"), NormListener({"grad/*", "act/1"}),
              TensorListener({"act/[0-5]", "grad/0"}), HistogramListener("act/few")},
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
      take(recorder, "act/few", counting_from(-step, 900).view(), places - 1);
      recorder.log("loss", 1.0 * step);
    }
    recorder.close();
    EXPECT_EQ(reader().status().attempted, reader().status().stored);
    return story();
  }

  StandInGpu gpu;
  int device = 0;
  std::atomic<int> waits = 0;
  Values<std::int64_t> small = counting_from(1, 10);
  Values<std::int64_t> in_fragments = counting_from(0, 10000);
};

TEST_F(Device, LateCopiesGiveTheRecordsOfTheHostInTheSameOrder) {
  const Names expected = train("host", 1, {});
  ASSERT_GT(expected.size(), 180U);
  EXPECT_EQ(train("pinned", 3, {}), expected);
  EXPECT_EQ(waits, 0);
  EXPECT_GT(gpu->bytes_to_registered, 1 << 20);
  EXPECT_GT(gpu->overtakings, 20);
  EXPECT_EQ(gpu->registered, 0);

  stand_in_reset();
  EXPECT_EQ(train("switched off", 3, {{"gpu.fused_stats", false}, {"gpu.async_copy", false}}),
            expected);
  EXPECT_EQ(gpu->launches, 0);

  gpu->pins = 0;
  EXPECT_EQ(train("staged", 3, {}), expected);
  EXPECT_EQ(gpu->bytes_to_registered, 0);
  EXPECT_TRUE(std::ranges::any_of(warnings, [](auto& text) { return contains(text, "not pin"); }));
}

TEST_F(Device, ABatchIsOneLaunchAndLaterStepsNeitherAllocateNorWait) {
  Recorder recorder = open({StatsListener("*"), NormListener("*")});
  const auto engine = detail::engine_of(recorder);
  std::vector<detail::DeviceItem> batch;
  for (const char* name : {"grad/a", "grad/b", "grad/c", "grad/d"}) {
    batch.push_back({engine->router().site(name), on_stream(small.view(), 1)});
  }
  for (int step = 0; step < 3; ++step) {
    if (step == 1) stand_in_reset();
    gpu->runs = step == 0 ? 1 : 0;
    const Scope scope = recorder.step(step);
    for (int pass = 0; pass < 2; ++pass) {
      EXPECT_EQ(engine->taker().take_on_device(batch, {.provisional = true}), 4U);
    }
    engine->taker().flush_pending();
    if (step == 0) stand_in_synchronize();
  }
  EXPECT_EQ(std::tuple(gpu->launches, gpu->bytes_read, gpu->allocations, gpu->waits),
            std::tuple(4, 4 * 4 * 80, 0, 0));
  gpu->runs = 1;
  ASSERT_TRUE(recorder.flush());
  EXPECT_EQ(reader().steps("grad/d"), (Steps{0, 1, 2}));
  EXPECT_DOUBLE_EQ(values_of<double>(reader().load("norm/__all__", 2)).at(0), std::sqrt(4 * 385.0));
  EXPECT_EQ(warnings, Names{});
}

TEST_F(Device, AResultThatIsLargerThanAFragmentArrivesWhole) {
  ListenerOptions by_row;
  by_row.per = std::int64_t{0};
  Recorder recorder = open({StatsListener("*", by_row)});
  const auto values = counting_from(5, 1000);
  {
    const Scope scope = recorder.step(0);
    take(recorder, "a", values.view());
  }
  recorder.close();
  const auto means = reader().summary("per/a", 0, "axis_stats").value().statistic("mean");
  EXPECT_EQ(means, std::vector<double>(values.data.begin(), values.data.end()));
  EXPECT_EQ(waits, 0);
}

TEST_F(Device, WhereTheKernelsFailTheirTestOrCannotLoadTheHostStandsIn) {
  for (const auto& [ordinal, cause] : {std::pair(1, "self-test gave wrong"), {2, "cannot run"}}) {
    device = ordinal;
    run = folder / std::to_string(ordinal);
    warnings.clear();
    Recorder recorder = open({StatsListener("*"), TensorListener("*")});
    {
      const Scope scope = recorder.step(0);
      take(recorder, "a", small.view());
    }
    recorder.close();
    EXPECT_EQ(reader().stats("a", 0).value().count, 10U);
    ASSERT_EQ(warnings.size(), 1U);
    EXPECT_TRUE(contains(warnings[0], cause)) << warnings[0];
  }
  EXPECT_EQ(waits, 2);
}

TEST_F(Device, TheBudgetCountsTheDevicesTime) {
  Recorder recorder = open({StatsListener("*")}, {{"capture.max_overhead", 0.5}});
  const auto large = counting_from(0, 40000);  // several blocks, each of which takes an hour
  gpu->nanoseconds_per_block = 3'600'000'000'000;
  for (int step = 0; step < 6; ++step) {
    const Scope scope = recorder.step(step);
    for (int call = 0; call < (step == 1 ? 8 : 1); ++call) take(recorder, "a", large.view());
    stand_in_synchronize();
  }
  recorder.close();
  EXPECT_EQ(reader().steps("a"), (Steps{0, 1}));
  EXPECT_EQ(reader().status().losses, (Losses{{"over_budget", 4}}));
}

TEST_F(Device, ThreadsThatHoldRoomInAFullRingFreeItForEachOther) {
  Recorder recorder = open({StatsListener("*"), TensorListener("*")});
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
      open({TensorListener("*")}, {{"ring.on_full", "drop"}, {"ring.block_timeout", "1000s"}});
  gpu->runs = 0;
  for (int step = 0; step < 5; ++step) {
    const Scope scope = recorder.step(step);
    take(recorder, "a", in_fragments.view());
  }
  gpu->runs = 1;
  recorder.close();
  EXPECT_EQ(reader().steps("a"), (Steps{0, 1}));
  EXPECT_EQ(reader().status().losses, (Losses{{"ring_full", 3}}));
}

TEST_F(Device, AGpuThatHangsCostsOneTimeoutAndItsRecords) {
  gpu->runs = 0;
  {
    Recorder recorder =
        open({StatsListener("*"), TensorListener("*")}, {{"ring.block_timeout", "20ms"}});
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
  ASSERT_NE(gpu->registered, 0);
  EXPECT_EQ(::msync(stream_number(gpu->registered), 1, MS_ASYNC), 0);
}

TEST_F(Device, CaptureGoesOnOnceAStalledGpuDoes) {
  Recorder recorder = open({TensorListener("*")}, {{"ring.block_timeout", "20ms"}});
  gpu->runs = 0;
  for (int step = 0; step < 8; ++step) {
    if (step == 4) {
      stand_in_synchronize();
      gpu->runs = 1;
      recorder.set("ring.block_timeout", "60s");
    }
    const Scope scope = recorder.step(step);
    take(recorder, "a", in_fragments.view());
  }
  recorder.close();
  EXPECT_EQ(reader().steps("a"), (Steps{0, 1, 4, 5, 6, 7}));
  EXPECT_EQ(reader().status().losses, (Losses{{"gpu_failed", 2}}));
}

TEST_F(Device, AFailedLaunchLosesItsOwnRecordsAndCountsEachOnce) {
  Recorder recorder = open({TensorListener("whole"), NormListener("part*")});
  for (int step = 0; step < 3; ++step) {
    gpu->launches_work = step != 1 ? 1 : 0;
    const Scope scope = recorder.step(step);
    take(recorder, "whole", in_fragments.view());
    take(recorder, "part on the host", small.view(), 0);
    take(recorder, "part", small.view());
  }
  recorder.close();
  EXPECT_EQ(reader().steps("whole"), (Steps{0, 2}));
  EXPECT_EQ(reader().steps("norm/__all__"), (Steps{0, 2}));
  EXPECT_EQ(values_of<std::int64_t>(reader().load("whole", 2)), in_fragments.data);
  EXPECT_EQ(reader().status().losses, (Losses{{"gpu_failed", 3}}));
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(Device, TheStepThatKillsTheDeviceKeepsWhatHadArrived) {
  Recorder recorder = open({StatsListener("*")}, {{"ring.block_timeout", "1000s"}});
  gpu->runs = 0;
  {
    const Scope scope = recorder.step(0);
    take(recorder, "stuck", small.view(), 2);
    stand_in_reset();  // which leaves it under way for good, ahead of the evidence
    take(recorder, "evidence", Values<float>({1, std::nanf("")}).view());
    stand_in_synchronize();
    take(recorder, "under way", small.view());
    gpu->error = 710;
    take(recorder, "too late", small.view());
  }
  recorder.close();
  EXPECT_EQ(reader().stats("evidence", 0).value().nan, 1U);
  EXPECT_EQ(reader().status().losses, (Losses{{"gpu_failed", 3}}));
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(warnings[0].ends_with("device-side assert triggered"));
  gpu->error = 0;
  EXPECT_FALSE(detail::gpu::Gpu::check_all());
}

TEST_F(Device, AGraphThatNobodyFollowsGetsNothing) {
  Recorder recorder = open({StatsListener("*"), TensorListener("*")});
  {
    const Scope scope = recorder.step(0);
    take(recorder, "before", small.view());
    stand_in_begin_capture(stream_number(1));
    gpu->launches = 0;
    take(recorder, "act/inside", small.view());
    detail::DeviceTensor value = on_stream(small.view(), 1);
    EXPECT_EQ(detail::engine_of(recorder)->taker().log_on_device("logged", value, {}),
              Outcome::dropped);
  }
  EXPECT_TRUE(recorder.flush());
  stand_in_end_capture();
  EXPECT_EQ(reader().names(), Names{"before"});
  EXPECT_EQ(std::tuple(gpu->launches, reader().status().stored, reader().status().losses),
            std::tuple(0, 2U, Losses{{"cuda_graph", 3}}));
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(Device, EachReplayOfAGraphIsACallOfTheStepsThatAreDue) {
  ListenerOptions every_other;
  every_other.every = 2;
  ListenerOptions by_row;
  by_row.per = std::int64_t{0};
  by_row.start = 3;
  ListenerOptions from_3;
  from_3.start = 3;
  Recorder recorder = open({StatsListener("act/a", every_other), StatsListener("act/a", by_row),
                            HistogramListener("act/b"), TensorListener("act/b", from_3)});
  const auto engine = detail::engine_of(recorder);
  const auto graph = engine->taker().begin_graph(0);
  stand_in_begin_capture(stream_number(1));
  for (const char* name : {"act/a", "act/b", "act/a"}) {
    detail::Site* site = engine->router().site(name);
    ASSERT_NE(engine->router().wanted(*site), 0);
    const detail::DeviceItem item{site, on_stream(small.view(), 1)};
    engine->taker().take_on_device({&item, 1}, {.call = engine->router().next_call(*site)});
  }
  const int number = stand_in_end_capture();
  engine->taker().end_graph();
  const auto launch = [&] { stand_in_replay(number, stream_number(2)); };

  gpu->bytes_read = 0;
  engine->taker().replay_graph(*graph, stream_number(2), launch);  // outside any step
  EXPECT_EQ(gpu->bytes_read, 0);
  for (int step = 0; step < 4; ++step) {
    const Scope scope = recorder.step(step);
    for (int replay = 0; replay < 2; ++replay) {
      small.data[9] = (100 * step) + 10 + replay;
      engine->taker().replay_graph(*graph, stream_number(2), launch);
    }
  }
  recorder.close();
  gpu->bytes_read = 0;
  launch();
  EXPECT_EQ(gpu->bytes_read, 0);

  EXPECT_EQ(reader().steps("act/a", {.kind = Kind::stats}), (Steps{0, 2}));
  for (std::uint32_t call = 0; call < 4; ++call) {
    EXPECT_EQ(reader().stats("act/a", 2, {.call = call}).value().max, 210 + (call / 2));
  }
  const auto rows = reader().summary("per/act/a", 3, "axis_stats").value();
  EXPECT_EQ(rows.statistic("max").at(9), 311);
  const auto counts = reader().histogram("act/b", 1).value().counts;
  EXPECT_EQ(std::accumulate(counts.begin(), counts.end(), 0UL), 20U);
  EXPECT_EQ(reader().status().losses, (Losses{{"cuda_graph", 2}}));  // the whole tensors
}

TEST_F(Device, AKillAbandonsWhatHadNotArrivedAndNamesIt) {
  const pid_t child = ::fork();
  if (child == 0) {
    Recorder recorder = open({StatsListener("stats"), TensorListener("whole")});
    gpu->runs = 0;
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
