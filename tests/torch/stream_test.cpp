#include <torch/nn/module.h>

#include "../../capture/torch/src/on_gpu.h"
#include "captured_run.h"
#include "gpu/stand_in/fixture.h"

namespace tensortap::testing {
namespace {

/// Has capture take the CPU's tensors for those of the stand-in's GPU.
struct Streams : ::testing::Test {
  void SetUp() override { detail::gpu_device_type = c10::kCPU; }
  void TearDown() override { detail::gpu_device_type = c10::kCUDA; }

  StandInGpu gpu;
};

TEST_F(Streams, TensorsAreReducedAndCopiedByTheKernels) {
  CapturedRun run({StatsListener("act/*"), TensorListener("act/x")});
  at::Tensor x = at::randn({50, 40}).t();
  const at::Tensor before = x.clone();
  {
    const Scope step = run.recorder.step(0);
    tap(run.recorder, "first", x);
    stand_in_synchronize();
    stand_in_reset();
    tap(run.recorder, "x", x).zero_();
    EXPECT_EQ(log(run.recorder, "number", before[1][1].expand({1})), Outcome::recorded);
    EXPECT_EQ(log(run.recorder, "sparse", before[0].to_sparse()), Outcome::recorded);
    EXPECT_EQ(gpu->launches, 3);
    stand_in_begin_capture(nullptr);
    tap(run.recorder, "captured", x);
    EXPECT_EQ(log(run.recorder, "captured", x), Outcome::dropped);
    stand_in_end_capture();
  }
  EXPECT_TRUE(run.holds("act/x", 0, before));
  EXPECT_NEAR(run.reader().stats("act/x", 0).value().std,
              before.to(at::kDouble).std(false).item<double>(), 1e-12);
  EXPECT_TRUE(run.holds("number", 0, before[1].narrow(0, 1, 1)));
  EXPECT_TRUE(run.holds("sparse", 0, before[0]));
  EXPECT_EQ(run.reader().status().losses.at("cuda_graph"), 2U);
  EXPECT_TRUE(run.warned_of("CUDA graph"));
}

TEST_F(Streams, AllParametersTakeOneLaunch) {
  CapturedRun run({StatsListener("param/*")});
  torch::nn::Module model;
  for (const char* name : {"a", "b", "c"}) model.register_parameter(name, at::ones({5}));
  attach(run.recorder, model);
  for (int number = 0; number < 2; ++number) {
    gpu->launches = 0;
    const Scope step = run.recorder.step(number);
  }
  EXPECT_EQ(gpu->launches, 1);
  EXPECT_EQ(run.reader().stats("param/c", 1).value().mean, 1);
}

TEST_F(Streams, AllGradientsTakeOneLaunch) {
  CapturedRun run({StatsListener("grad/*")});
  torch::nn::Module model;
  for (const char* name : {"a", "b", "c"}) model.register_parameter(name, at::ones({5}));
  attach(run.recorder, model);
  for (int number = 0; number < 2; ++number) {
    gpu->launches = 0;
    const Scope step = run.recorder.step(number);
    (3 * at::stack(model.parameters())).sum().backward();
  }
  EXPECT_EQ(gpu->launches, 1);
  for (const char* name : {"grad/a", "grad/b", "grad/c"}) {
    EXPECT_EQ(run.reader().stats(name, 1).value().mean, 6);
  }
}

}  // namespace
}  // namespace tensortap::testing
