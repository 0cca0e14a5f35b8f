#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim.h>

#include "captured_run.h"

namespace tensortap::testing {
namespace {

void run_backward(torch::nn::Linear& model) {
  model(torch::randn({5, 3})).square().sum().backward();
}

TEST(Attach, TakesTheSummedGradientBeforeClippingAndTheParameterBeforeTheUpdate) {
  torch::nn::Linear model(3, 2);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  CapturedRun run({TensorListener("*"), StatsListener("*")});
  attach(run.recorder, *model);
  attach(run.recorder, *model);
  for (int n = 0; n < 2; ++n) {
    const at::Tensor weight = model->weight.detach().clone();
    at::Tensor gradient;
    {
      const auto step = run.recorder.step(n);
      for (int micro_batch = 0; micro_batch < 3; ++micro_batch) run_backward(model);
      gradient = model->weight.grad().clone();
      ASSERT_GT(torch::nn::utils::clip_grad_norm_(model->parameters(), 0.01), 0.01);
      optimizer.step();
      optimizer.zero_grad();
    }
    EXPECT_TRUE(run.holds("param/weight", n, weight));
    EXPECT_TRUE(run.holds("grad/weight", n, gradient));
    EXPECT_EQ(run.reader().load_all("param/weight", n).size(), 1U);
    EXPECT_EQ(run.reader().load_all("grad/weight", n).size(), 1U);
    EXPECT_NEAR(run.reader().series("grad/weight", "l2").values.at(n),
                gradient.to(at::kDouble).norm().item<double>(), 1e-9);
  }
}

TEST(Attach, ValidatingInsideAStepOrEnteringItAgainTakesNothingTwice) {
  torch::nn::BatchNorm1d model(3);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  const at::Tensor bias = model->bias.detach().clone();
  CapturedRun run;
  attach(run.recorder, *model);
  {
    const auto step = run.recorder.step(0);
    model(torch::randn({5, 3})).sum().backward();
    optimizer.step();
    const auto validation = run.recorder.step(0, "validate");
  }
  {
    const auto again = run.recorder.step(0);
    model(torch::randn({5, 3}));
  }
  EXPECT_TRUE(run.holds("param/bias", 0, bias));
  EXPECT_TRUE(run.holds("param/bias", 0, model->bias, {.mode = "validate"}));
  EXPECT_TRUE(run.holds("buffer/running_mean", 0, model->running_mean));
  EXPECT_EQ(run.reader().load_all("buffer/running_mean", 0).size(), 1U);
}

TEST(Attach, AStepWithoutBackwardHasParametersAndBuffers) {
  torch::nn::BatchNorm1d model(3);
  CapturedRun run;
  attach(run.recorder, *model);
  model->to(at::kDouble);
  {
    const auto step = run.recorder.step(0);
    model(torch::randn({5, 3}, at::kDouble));
  }
  EXPECT_EQ(run.reader().names("grad/*"), Names{});
  EXPECT_TRUE(run.holds("param/weight", 0, model->weight));
  EXPECT_TRUE(run.holds("buffer/running_mean", 0, model->running_mean));
}

TEST(Attach, NamesEachOptimizersStateAsPythonDoes) {
  namespace optim = torch::optim;
  torch::nn::Linear model(torch::nn::LinearOptions(3, 2).bias(false));
  const auto states_of = [&](optim::Optimizer&& optimizer) {
    CapturedRun run;
    attach(run.recorder, *model, optimizer);
    for (int n = 0; n < 2; ++n) {
      const auto step = run.recorder.step(n);
      run_backward(model);
      optimizer.step();
    }
    std::string states;
    for (const std::string& name : run.reader().names("optim/*")) {
      states += name.substr(std::string("optim/weight").size());
    }
    return states;
  };
  const auto weights = model->parameters();
  EXPECT_EQ(states_of(optim::AdamW(weights)), ":exp_avg:exp_avg_sq:step");
  EXPECT_EQ(states_of(optim::Adagrad(weights)), ":step:sum");
  EXPECT_EQ(states_of(optim::RMSprop(weights)), ":square_avg:step");
  EXPECT_EQ(states_of(optim::SGD(weights, optim::SGDOptions(0.1).momentum(0.9))),
            ":momentum_buffer");
}

TEST(Attach, TwoOptimizersGiveTheirStateFromBeforeTheUpdate) {
  torch::nn::Linear model(3, 2);
  torch::optim::Adam for_weight({model->weight});
  torch::optim::Adam for_bias({model->bias});
  CapturedRun run;
  attach(run.recorder, *model, for_weight);
  attach(run.recorder, *model, for_bias);
  const auto train = [&](int n) {
    const auto step = run.recorder.step(n);
    run_backward(model);
    for_weight.step();
    for_bias.step();
  };
  const auto average = [](const torch::optim::Adam& adam) {
    const auto& state = *adam.state().begin()->second;
    return dynamic_cast<const torch::optim::AdamParamState&>(state).exp_avg().clone();
  };
  train(0);
  const at::Tensor of_weight = average(for_weight);
  const at::Tensor of_bias = average(for_bias);
  train(1);
  EXPECT_TRUE(run.holds("optim/weight:exp_avg", 1, of_weight));
  EXPECT_TRUE(run.holds("optim/bias:exp_avg", 1, of_bias));
  EXPECT_TRUE(run.holds("optim/bias:step", 1, torch::scalar_tensor(1, at::kLong)));
}

TEST(Attach, FollowsAParameterThatIsThawedAndHasASparseGradient) {
  torch::nn::Embedding model(torch::nn::EmbeddingOptions(9, 2).sparse(true));
  model->weight.requires_grad_(false);
  CapturedRun run;
  attach(run.recorder, *model);
  model->weight.requires_grad_(true);
  {
    const auto step = run.recorder.step(0);
    model(torch::tensor({4, 1, 4})).sum().backward();
  }
  const Record gradient = run.reader().load("grad/weight", 0).value();
  EXPECT_EQ(gradient.sparse.value().indices, (std::vector<std::int64_t>{1, 4}));
  EXPECT_TRUE(std::ranges::equal(gradient.values<float>(), std::array{1.0F, 1.0F, 2.0F, 2.0F}));
}

TEST(Attach, RefusesANameThatALivingModuleHas) {
  CapturedRun run;
  torch::nn::Linear second(3, 2);
  {
    const torch::nn::Linear first(3, 2);
    attach(run.recorder, *first);
    EXPECT_THROW(attach(run.recorder, *second), BadValueError);
  }
  {
    const auto step = run.recorder.step(0);
  }
  attach(run.recorder, *second);
  {
    const auto step = run.recorder.step(1);
  }
  EXPECT_EQ(run.reader().steps("param/weight"), std::vector<std::int64_t>{1});
  EXPECT_TRUE(run.holds("param/weight", 1, second->weight));
}

TEST(Attach, DoesNothingAfterCloseAndKeepsAnotherHook) {
  struct Counter : torch::autograd::PostAccumulateGradHook {
    explicit Counter(int& target) : calls(target) {}
    void operator()(const at::Tensor& /*unused*/) override { ++calls; }
    int& calls;
  };
  int calls = 0;
  torch::nn::Linear model(3, 2);
  torch::autograd::impl::set_post_acc_grad_hooks(model->bias, std::make_unique<Counter>(calls));
  {
    CapturedRun run;
    attach(run.recorder, *model);
    run.recorder.close();
    const auto step = run.recorder.step(0);
    run_backward(model);
    EXPECT_EQ(run.reader().names(), Names{});
  }
  run_backward(model);
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace tensortap::testing
