#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cmath>
#include <limits>

#include "../../capture/torch/src/stream_tensor.h"
#include "captured_run.h"

namespace tensortap::testing {
namespace {

/// Gives the CPU events, which pass when the test says so, and has capture take it for a GPU.
class CpuWithEvents : public c10::impl::NoOpDeviceGuardImpl<c10::kCPU> {
 public:
  CpuWithEvents() : usual_(registered().exchange(this)) { detail::device_with_streams = c10::kCPU; }
  CpuWithEvents(const CpuWithEvents&) = delete;
  CpuWithEvents& operator=(const CpuWithEvents&) = delete;
  ~CpuWithEvents() override {
    registered() = usual_;
    detail::device_with_streams = c10::kCUDA;
  }

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    *event = &++events;
  }
  bool queryEvent(void* /*event*/) const override { return passed; }
  [[nodiscard]] bool isStreamCapturing(const c10::Stream& /*stream*/) const override {
    return capturing;
  }

  mutable int events = 0;
  bool passed = true;
  bool capturing = false;

 private:
  static std::atomic<const c10::impl::DeviceGuardImplInterface*>& registered() {
    return c10::impl::device_guard_impl_registry[static_cast<std::size_t>(c10::kCPU)];
  }

  const c10::impl::DeviceGuardImplInterface* usual_;
};

TEST(Streams, StatisticsByTorchOpsMatchFloat64AndComeInOneTransfer) {
  constexpr double endless = std::numeric_limits<double>::infinity();
  at::Tensor x = at::randn({30, 40});
  x[1].fill_(std::nan(""));
  x[2].narrow(0, 0, 7).fill_(endless);
  x[3].narrow(0, 0, 3).fill_(-endless);
  x[4].narrow(0, 0, 5).zero_();
  const std::vector<std::pair<at::Tensor, double>> scaled{{x.t(), 1},
                                                          {x + 1e6, 1},
                                                          {x.to(at::kBFloat16), 1},
                                                          {x.gt(0), 1},
                                                          {x[0][0], 1},
                                                          {x.to(at::kDouble) * 1e300, 1e300},
                                                          {x[0].expand({5, 40}), 1}};

  CpuWithEvents cpu;
  CapturedRun run({StatsListener("*")});
  cpu.passed = false;
  {
    const Scope step = run.recorder.step(0);
    for (std::size_t index = 0; index < scaled.size(); ++index) {
      tap(run.recorder, std::to_string(index), scaled[index].first);
    }
  }
  EXPECT_EQ(cpu.events, 1);
  cpu.passed = true;
  const Reader reader = run.reader();
  for (std::size_t index = 0; index < scaled.size(); ++index) {
    SCOPED_TRACE(index);
    const Stats stats = reader.stats("act/" + std::to_string(index), 0).value();
    const double scale = scaled[index].second;
    const at::Tensor all = scaled[index].first.to(at::kDouble);
    const at::Tensor finite = all.masked_select(all.isfinite());
    const auto count = [](const at::Tensor& marks) {
      return static_cast<std::uint64_t>(marks.sum().item<std::int64_t>());
    };
    EXPECT_EQ(std::tuple(stats.count, stats.nan, stats.posinf, stats.neginf, stats.zero),
              std::tuple(static_cast<std::uint64_t>(all.numel()), count(all.isnan()),
                         count(all.isposinf()), count(all.isneginf()), count(all.eq(0))));
    EXPECT_EQ(std::pair(stats.min, stats.max),
              std::pair(finite.min().item<double>(), finite.max().item<double>()));
    EXPECT_NEAR(stats.mean / scale, finite.div(scale).mean().item<double>(), 1e-8);
    EXPECT_NEAR(stats.std / scale, finite.div(scale).std(false).item<double>(), 1e-8);
  }
  EXPECT_EQ(run.warnings, "");
}

TEST(Streams, WholeTensorsAndNumbersAreStagedWhereNothingPinsTheRing) {
  CpuWithEvents cpu;
  CapturedRun run;
  run.recorder.set("gpu.async_copy", true);
  at::Tensor x = at::randn({500, 400}).t();
  const at::Tensor before = x.clone();
  {
    const Scope step = run.recorder.step(0);
    tap(run.recorder, "x", x).zero_();
    EXPECT_EQ(log(run.recorder, "number", before[1][1].expand({1})), Outcome::recorded);
    EXPECT_EQ(log(run.recorder, "sparse", before[0].to_sparse()), Outcome::recorded);
    cpu.capturing = true;
    tap(run.recorder, "captured", x);
    EXPECT_EQ(log(run.recorder, "captured", x), Outcome::dropped);
    cpu.capturing = false;
  }
  EXPECT_EQ(cpu.events, 3);  // two fragments and the number
  EXPECT_TRUE(run.holds("act/x", 0, before));
  EXPECT_TRUE(run.holds("number", 0, before[1].narrow(0, 1, 1)));
  EXPECT_TRUE(run.holds("sparse", 0, before[0]));
  EXPECT_EQ(run.reader().status().losses.at("cuda_graph"), 2U);
  EXPECT_TRUE(run.warned_of("would not pin") && run.warned_of("CUDA graph"));
}

}  // namespace
}  // namespace tensortap::testing
