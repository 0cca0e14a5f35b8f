// Trains a small network twice from one seed. The first time has no capture, and saves the tensors
// by plain LibTorch means as a reference. The second time has capture on, while another process
// (watch.cpp) reads the run and compares it with that reference.

#include <spawn.h>
#include <sys/wait.h>
#include <tensortap/torch.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;

constexpr int steps = 30;
constexpr double max_gradient_norm = 0.1;

nn::Sequential make_model(bool in_place) {
  torch::manual_seed(0);
  nn::Sequential model;
  model->push_back("fc1", nn::Linear(16, 64));
  model->push_back("relu", nn::ReLU(nn::ReLUOptions(in_place)));
  model->push_back("dropout", nn::Dropout(0.1));
  model->push_back("fc2", nn::Linear(64, 1));
  return model;
}

torch::Tensor make_batch() { return torch::randn({8, 4, 16}); }

torch::Tensor loss_of(const torch::Tensor& output, const torch::Tensor& batch) {
  return torch::mse_loss(output, batch.sin().sum(-1, /*keepdim=*/true));
}

std::vector<float> train_with_capture(tensortap::Recorder& recorder) {
  nn::Sequential model = make_model(/*in_place=*/true);
  torch::optim::Adam optimizer(model->parameters(), 0.01);
  tensortap::attach(recorder, *model);

  std::vector<float> losses;
  for (int n = 0; n < steps; ++n) {
    const auto step = recorder.step(n);
    const torch::Tensor batch = make_batch();
    const torch::Tensor loss = loss_of(tensortap::tap_sequential(recorder, *model, batch), batch);
    optimizer.zero_grad();
    loss.backward();
    nn::utils::clip_grad_norm_(model->parameters(), max_gradient_norm);
    optimizer.step();
    tensortap::log(recorder, "loss", loss);
    losses.push_back(loss.item<float>());
  }
  return losses;
}

/// Saves each tensor's bytes as `<reference>/<step>/<name>`.
std::vector<float> train_reference(const fs::path& reference) {
  // retain_grad needs every output to stay as it was.
  nn::Sequential model = make_model(/*in_place=*/false);
  torch::optim::Adam optimizer(model->parameters(), 0.01);
  const std::vector<std::string> children = model->named_children().keys();

  std::vector<float> losses;
  for (int n = 0; n < steps; ++n) {
    const auto save = [&](const std::string& name, const torch::Tensor& tensor) {
      const fs::path file = reference / std::to_string(n) / name;
      fs::create_directories(file.parent_path());
      const torch::Tensor dense = tensor.contiguous();
      std::ofstream(file, std::ios::binary)
          .write(static_cast<const char*>(dense.data_ptr()), std::streamsize(dense.nbytes()));
    };
    const torch::Tensor batch = make_batch();
    std::vector<torch::Tensor> outputs;
    for (nn::AnyModule& child : *model) {
      outputs.push_back(child.forward(outputs.empty() ? batch : outputs.back()));
      outputs.back().retain_grad();
    }
    const torch::Tensor loss = loss_of(outputs.back(), batch);
    optimizer.zero_grad();
    loss.backward();

    save("loss", loss);
    for (std::size_t i = 0; i < children.size(); ++i) {
      save("act/" + children[i], outputs[i]);
      save("act_grad/" + children[i], outputs[i].grad());
    }
    for (const auto& parameter : model->named_parameters()) {
      save("param/" + parameter.key(), parameter.value());
      save("grad/" + parameter.key(), parameter.value().grad());
    }
    nn::utils::clip_grad_norm_(model->parameters(), max_gradient_norm);
    optimizer.step();
    losses.push_back(loss.item<float>());
  }
  return losses;
}

pid_t start_watcher(std::string run, std::string reference) {
  std::string program = WATCH_PROGRAM;
  const std::array<char*, 4> arguments{program.data(), run.data(), reference.data(), nullptr};
  pid_t pid = 0;
  if (posix_spawn(&pid, program.c_str(), nullptr, nullptr, arguments.data(), environ) != 0) {
    throw std::runtime_error("cannot start " + program);
  }
  return pid;
}

bool succeeds(pid_t pid) {
  int status = 0;
  return waitpid(pid, &status, 0) == pid && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace

int main(int argc, char** argv) try {
  const fs::path folder = argc > 1 ? argv[1] : "runs/libtorch";
  const std::vector<float> expected = train_reference(folder / "reference");

  tensortap::Recorder recorder(folder / "run", {tensortap::TensorListener("*")},
                               {{"run.if_exists", "overwrite"}});
  const pid_t watcher = start_watcher(folder / "run", folder / "reference");
  const std::vector<float> losses = train_with_capture(recorder);
  // The run stays open until the watcher has seen everything.
  const bool tensors_equal = succeeds(watcher);

  std::cout << "The loss went from " << losses.front() << " to " << losses.back() << ", "
            << (losses == expected ? "exactly as" : "NOT as") << " without capture.\n";
  return tensors_equal && losses == expected ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
