#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "tensortap/recorder.h"

namespace torch::nn {
class Module;
class SequentialImpl;
}  // namespace torch::nn
namespace torch::optim {
class Optimizer;
}

namespace tensortap {

/// Offers `tensor` as `act/<name>` and, when backward reaches it in the same step, its gradient as
/// `act_grad/<name>`. Returns `tensor` itself, which may then be changed in place.
at::Tensor tap(Recorder& recorder, std::string_view name, at::Tensor tensor) noexcept;

/// `sequential.forward(input)`, with each child's output tapped under the child's name, or under
/// `<path>.<child>` if a `path` is given. Throws what the children throw.
at::Tensor tap_sequential(Recorder& recorder, torch::nn::SequentialImpl& sequential,
                          const at::Tensor& input, std::string_view path = {});

/// From now on offers `param/*`, `grad/*` and `buffer/*` in each step, for the tensors that
/// `module` has at this moment. Does not keep them alive. Throws BadValueError if another attached
/// module has a different tensor of the same name. Not to be called during a backward pass.
void attach(Recorder& recorder, const torch::nn::Module& module);

/// Also offers `optim/*`. `optimizer` has to stay where it is until the Recorder's last step has
/// ended, or until `module` is attached again without it.
void attach(Recorder& recorder, const torch::nn::Module& module,
            const torch::optim::Optimizer& optimizer);

/// `Recorder::log` for a LibTorch tensor. A sparse one is stored dense.
Outcome log(Recorder& recorder, std::string_view name, const at::Tensor& value,
            std::optional<std::int64_t> step = std::nullopt) noexcept;

/// While this lives, the output of each outermost operator that this thread runs, or that autograd
/// runs for it, is offered as `op/<operator>`. Keep it in a local variable. Made inside a step, it
/// costs nothing unless a listener for `op/*` is due.
class [[nodiscard]] OperatorTrace {
 public:
  explicit OperatorTrace(Recorder& recorder);
  OperatorTrace(const OperatorTrace&) = delete;
  OperatorTrace& operator=(const OperatorTrace&) = delete;
  ~OperatorTrace();

 private:
  class Installed;
  std::unique_ptr<Installed> installed_;
};

}  // namespace tensortap
