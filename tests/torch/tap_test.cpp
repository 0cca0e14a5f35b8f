#include <torch/csrc/autograd/function.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include "captured_run.h"

namespace tensortap::testing {
namespace {

at::Tensor variable(at::IntArrayRef shape) { return torch::randn(shape).requires_grad_(); }

TEST(Tap, GivesValueAndGradientFromBeforeAnInPlaceOperator) {
  const at::Tensor weight = variable({5, 4});
  const at::Tensor bias = variable({5});
  CapturedRun run;
  std::int64_t n = 0;
  for (const at::Tensor& input : {torch::randn({3, 4}), torch::randn({2, 3, 4})}) {
    const at::Tensor reference = torch::linear(input, weight, bias);
    reference.retain_grad();
    (reference.sum() + reference.relu().square().sum()).backward();

    const auto step = run.recorder.step(++n);
    // On three dimensions it is a view, as `linear` itself gives in some versions.
    const at::Tensor rows = torch::linear(input.flatten(0, -2), weight, bias);
    const at::Tensor output =
        tap(run.recorder, "fc", input.dim() == 3 ? rows.view({2, 3, 5}) : rows);
    ASSERT_EQ(output.is_view(), input.dim() == 3);
    const at::Tensor earlier_use = output.sum();
    (earlier_use + output.relu_().square().sum()).backward();
    EXPECT_TRUE(run.holds("act/fc", n, reference));
    EXPECT_TRUE(run.holds("act_grad/fc", n, reference.grad()));
    EXPECT_EQ(run.reader().load_all("act_grad/fc", n).size(), 1U);
  }
}

TEST(Tap, AViewsGradientLeavesOutOtherUsesOfItsBase) {
  CapturedRun run;
  const auto step = run.recorder.step(0);
  const at::Tensor base = variable({2, 3}) * 2;
  const at::Tensor flat = tap(run.recorder, "flat", base.view({6}));
  // The gradient of a sum is one number with stride 0.
  (flat.sum() + 5 * base.sum()).backward();
  EXPECT_TRUE(run.holds("act_grad/flat", 0, torch::ones({6})));
}

TEST(Tap, ReportsTheGradientThatAnInPlaceOperatorOnASliceHides) {
  CapturedRun run;
  {
    const auto step = run.recorder.step(0);
    const at::Tensor slice = tap(run.recorder, "slice", (variable({4, 3}) * 2).slice(0, 1, 3));
    slice.relu_().sum().backward();
  }
  EXPECT_EQ(run.reader().names(), Names{"act/slice"});
  EXPECT_EQ(run.reader().status().dropped, 1U);
  EXPECT_TRUE(run.warned_of("in place")) << run.warnings;
}

TEST(Tap, EachGradientHasTheCallOfItsForward) {
  CapturedRun run;
  const auto step = run.recorder.step(0);
  const std::vector<at::Tensor> parts = (variable({3, 2}) * 2).unbind();
  const at::Tensor first = tap(run.recorder, "x", parts[0]);
  const at::Tensor second = tap(run.recorder, "x", parts[1]);
  tap(run.recorder, "x", parts[2]);
  (3 * first + 7 * second).sum().backward();
  EXPECT_TRUE(run.holds("act/x", 0, second, {.call = 1}));
  EXPECT_TRUE(run.holds("act_grad/x", 0, torch::full({2}, 3.0F), {.call = 0}));
  EXPECT_TRUE(run.holds("act_grad/x", 0, torch::full({2}, 7.0F), {.call = 1}));
  EXPECT_EQ(run.reader().load_all("act_grad/x", 0).size(), 2U);
}

TEST(Tap, HooksDoNotGatherOnALeaf) {
  const at::Tensor leaf = variable({3});
  CapturedRun run;
  for (int n = 0; n < 4; ++n) {
    const auto step = run.recorder.step(n);
    (tap(run.recorder, "leaf", leaf) * n).sum().backward();
  }
  EXPECT_EQ(torch::autograd::impl::hooks(leaf).size(), 1U);
  EXPECT_EQ(run.reader().load_all("act_grad/leaf", 3).size(), 1U);
  EXPECT_TRUE(run.holds("act_grad/leaf", 3, torch::full({3}, 3.0F)));
}

TEST(Tap, HooksNoGradientUnlessItIsDue) {
  CapturedRun run({TensorListener("act/*"), TensorListener("act_grad/*", {.every = 2})});
  const auto count_hooks = [&] {
    return tap(run.recorder, "x", variable({2}) * 2).grad_fn()->tensor_pre_hooks().size();
  };
  EXPECT_EQ(count_hooks(), 0U);
  for (int n = 0; n < 4; ++n) {
    const auto step = run.recorder.step(n);
    EXPECT_EQ(count_hooks(), n % 2 == 0 ? 1U : 0U);
  }
}

TEST(Tap, ALateBackwardIsCountedAtTheStepOfItsForward) {
  std::optional<CapturedRun> run(std::in_place);
  at::Tensor loss;
  {
    const auto step = run->recorder.step(0);
    loss = tap(run->recorder, "x", variable({2}) * 2).sum();
  }
  {
    const auto step = run->recorder.step(1);
    loss.backward({}, /*retain_graph=*/true);
  }
  EXPECT_EQ(run->reader().names(), Names{"act/x"});
  const std::vector<Gap> gaps = run->reader().gaps("act_grad/x");
  ASSERT_EQ(gaps.size(), 1U);
  EXPECT_EQ(gaps.front().last_step, 0);
  run.reset();
  EXPECT_NO_THROW(loss.backward());
}

TEST(Tap, WorksInInferenceMode) {
  CapturedRun run;
  const c10::InferenceMode inference;
  const auto step = run.recorder.step(0, "validate");
  const at::Tensor output = tap(run.recorder, "x", torch::randn({2, 3}).view({6}));
  EXPECT_TRUE(run.holds("act/x", 0, output));
  EXPECT_EQ(run.warnings, "");
}

TEST(Tap, OneThreadServesTwoRecorders) {
  CapturedRun first;
  CapturedRun second;
  const auto first_step = first.recorder.step(1);
  const auto second_step = second.recorder.step(2);
  const at::Tensor tensor = torch::randn({3});
  tap(second.recorder, "x", -tap(first.recorder, "x", tensor));
  EXPECT_TRUE(first.holds("act/x", 1, tensor));
  EXPECT_TRUE(second.holds("act/x", 2, -tensor));
}

TEST(TapSequential, NamesEachChildAndReturnsWhatForwardDoes) {
  torch::nn::Sequential model(torch::nn::Linear(4, 2));
  model->push_back("gate", torch::nn::Tanh());
  const at::Tensor input = torch::randn({3, 4});
  const at::Tensor expected = model->forward(input);
  CapturedRun run;
  EXPECT_TRUE(tap_sequential(run.recorder, *model, input).equal(expected));
  const auto step = run.recorder.step(0);
  EXPECT_TRUE(tap_sequential(run.recorder, *model, input, "head").equal(expected));
  EXPECT_EQ(run.reader().names(), (Names{"act/head.0", "act/head.gate"}));
  EXPECT_TRUE(run.holds("act/head.gate", 0, expected));
}

}  // namespace
}  // namespace tensortap::testing
