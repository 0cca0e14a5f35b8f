// The MLP of harness/workloads.py in LibTorch, twice: one plain and one tapped.

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mse_loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <optional>

#include "commands.h"
#include "tensortap/torch.h"

namespace tensortap::bench {
namespace {

constexpr int depth = 8;
constexpr int width = 128;
constexpr int batch_size = 32;
constexpr int batch_count = 8;
constexpr double learning_rate = 0.01;

torch::nn::Sequential make_mlp() {
  torch::nn::Sequential model;
  for (int layer = 0; layer < depth; ++layer) {
    model->push_back(torch::nn::Linear(width, width));
    model->push_back(torch::nn::ReLU());
  }
  return model;
}

class Trainer {
 public:
  /// `start` holds the parameters, the inputs and the targets, so that Python can repeat the steps.
  explicit Trainer(const std::string& start) {
    std::ifstream file(start, std::ios::binary);
    std::vector<at::Tensor> tensors = model_->parameters();
    tensors.insert(tensors.end(), {inputs_, targets_});
    for (const at::Tensor& tensor : tensors) read_exactly(file, tensor.data_ptr(), tensor.nbytes());
  }

  /// With a Recorder, the time includes a flush.
  double train(std::int64_t steps, Recorder* recorder) {
    const auto start = Clock::now();
    for (const std::int64_t end = step_ + steps; step_ < end; ++step_) {
      const at::Tensor input = inputs_[step_ % batch_count];
      if (recorder == nullptr) {
        learn_from(model_->forward(input));
      } else {
        const Scope scope = recorder->step(step_);
        learn_from(tap_sequential(*recorder, *model_, input));
      }
    }
    if (recorder != nullptr && !recorder->flush()) {
      throw std::runtime_error("the writer cannot store");
    }
    return seconds_since(start);
  }

 private:
  void learn_from(const at::Tensor& output) {
    optimizer_.zero_grad();
    at::mse_loss(output, targets_[step_ % batch_count]).backward();
    optimizer_.step();
  }

  torch::nn::Sequential model_ = make_mlp();
  torch::optim::SGD optimizer_{model_->parameters(), learning_rate};
  at::Tensor inputs_ = at::empty({batch_count, batch_size, width});
  at::Tensor targets_ = at::empty({batch_count, batch_size, width});
  std::int64_t step_ = 0;
};

}  // namespace
}  // namespace tensortap::bench

int main() {
  using namespace tensortap;
  using namespace tensortap::bench;
  at::set_num_threads(1);
  std::optional<Trainer> plain;
  std::optional<Trainer> tapped;
  std::optional<Recorder> recorder;
  Commands commands;
  commands["open"] = [&](Arguments& given) {
    recorder.emplace(given.text(), Listeners{TensorListener("act*")});
    return Reply{};
  };
  commands["load"] = [&](Arguments& given) {
    const std::string start = given.text();
    plain.emplace(start);
    tapped.emplace(start);
    return Reply{};
  };
  commands["plain"] = [&](Arguments& given) {
    return Reply{plain.value().train(given.number(), nullptr)};
  };
  commands["tapped"] = [&](Arguments& given) {
    return Reply{tapped.value().train(given.number(), &recorder.value())};
  };
  return serve(commands);
}
