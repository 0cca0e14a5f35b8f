#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>

#include <thread>

#include "captured_run.h"

namespace tensortap::testing {
namespace {

TEST(OperatorTrace, GivesOutermostOperatorsInForwardAndBackward) {
  const at::Tensor input = torch::randn({2, 3});
  const at::Tensor weight = torch::randn({4, 3}).requires_grad_();
  const at::Tensor hidden = torch::linear(input, weight);
  hidden.retain_grad();
  hidden.tanh().sum().backward();
  const at::Tensor gradient = std::exchange(weight.mutable_grad(), {});

  CapturedRun run;
  {
    const auto step = run.recorder.step(0);
    const OperatorTrace trace(run.recorder);
    torch::linear(input, weight).tanh().sum().backward();
  }
  EXPECT_TRUE(run.holds("op/linear", 0, hidden));
  EXPECT_TRUE(run.holds("op/tanh", 0, hidden.tanh()));
  EXPECT_TRUE(run.holds("op/tanh_backward", 0, hidden.grad()));
  EXPECT_EQ(run.reader().names("op/matmul"), Names{});  // inside linear
  EXPECT_TRUE(weight.grad().equal(gradient));
}

TEST(OperatorTrace, NumbersCallsAndPartsAndSurvivesAnOperatorThatThrows) {
  const at::Tensor input = torch::randn({4});
  const auto [sorted, order] = input.sort();
  CapturedRun run({TensorListener("op/*")});
  {
    const OperatorTrace trace(run.recorder);
    const OperatorTrace inner(run.recorder);
    static_cast<void>(input.cos());  // outside a step
    const auto step = run.recorder.step(0);
    EXPECT_THROW(input.view({3}), c10::Error);
    static_cast<void>(at::empty({3}));
    static_cast<void>(input.neg().neg());
    static_cast<void>(input.sort());
    static_cast<void>(input.chunk(2));
  }
  EXPECT_EQ(run.reader().names(),
            (Names{"op/chunk:0", "op/chunk:1", "op/neg", "op/sort:0", "op/sort:1"}));
  EXPECT_TRUE(run.holds("op/neg", 0, -input, {.call = 0}));
  EXPECT_TRUE(run.holds("op/neg", 0, input, {.call = 1}));
  EXPECT_TRUE(run.holds("op/sort:1", 0, order));
}

TEST(OperatorTrace, LeavesOutOurOwnOperatorsAndOtherThreadsButFollowsAutograds) {
  const at::Tensor input = torch::randn({4}, at::kComplexFloat).conj();
  CapturedRun run;
  {
    const auto step = run.recorder.step(0);
    const OperatorTrace trace(run.recorder);
    tap(run.recorder, "x", input);
    std::thread([&] { static_cast<void>(input.cos()); }).join();
    // How autograd enters the thread of a device.
    std::thread([&, state = at::ThreadLocalState()] {
      const at::ThreadLocalStateGuard guard(state);
      static_cast<void>(input.sin());
    }).join();
  }
  EXPECT_EQ(run.reader().names(), (Names{"act/x", "op/sin"}));
}

TEST(OperatorTrace, IsInstalledOnlyWhileItLivesAndIsDue) {
  CapturedRun run({TensorListener("op/*", {.every = 2}), TensorListener("act/*")});
  for (int n = 0; n < 3; ++n) {
    const auto step = run.recorder.step(n);
    const OperatorTrace trace(run.recorder);
    EXPECT_EQ(at::hasThreadLocalCallbacks(), n % 2 == 0);
  }
  EXPECT_FALSE(at::hasThreadLocalCallbacks());
}

}  // namespace
}  // namespace tensortap::testing
