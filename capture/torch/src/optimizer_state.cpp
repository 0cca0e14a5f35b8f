#include "optimizer_state.h"

#include <ATen/ops/scalar_tensor.h>
#include <ATen/record_function.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

namespace tensortap::detail {
namespace {

at::Tensor as_tensor(std::int64_t count) {
  const at::DisableRecordFunctionGuard no_trace;
  return at::scalar_tensor(count, at::kLong);
}

template <typename AdamState>
NamedState name_adam_state(const AdamState& state) {
  return {{"step", as_tensor(state.step())},
          {"exp_avg", state.exp_avg()},
          {"exp_avg_sq", state.exp_avg_sq()},
          {"max_exp_avg_sq", state.max_exp_avg_sq()}};
}

}  // namespace

std::optional<NamedState> name_state(const torch::optim::OptimizerParamState& state) {
  namespace optim = torch::optim;
  if (const auto* adam = dynamic_cast<const optim::AdamParamState*>(&state)) {
    return name_adam_state(*adam);
  }
  if (const auto* adamw = dynamic_cast<const optim::AdamWParamState*>(&state)) {
    return name_adam_state(*adamw);
  }
  if (const auto* sgd = dynamic_cast<const optim::SGDParamState*>(&state)) {
    return NamedState{{"momentum_buffer", sgd->momentum_buffer()}};
  }
  if (const auto* adagrad = dynamic_cast<const optim::AdagradParamState*>(&state)) {
    return NamedState{{"step", as_tensor(adagrad->step())}, {"sum", adagrad->sum()}};
  }
  if (const auto* rmsprop = dynamic_cast<const optim::RMSpropParamState*>(&state)) {
    return NamedState{{"step", as_tensor(rmsprop->step())},
                      {"square_avg", rmsprop->square_avg()},
                      {"momentum_buffer", rmsprop->momentum_buffer()},
                      {"grad_avg", rmsprop->grad_avg()}};
  }
  if (const auto* lbfgs = dynamic_cast<const optim::LBFGSParamState*>(&state)) {
    return NamedState{{"n_iter", as_tensor(lbfgs->n_iter())},
                      {"d", lbfgs->d()},
                      {"prev_flat_grad", lbfgs->prev_flat_grad()}};
  }
  return std::nullopt;
}

}  // namespace tensortap::detail
