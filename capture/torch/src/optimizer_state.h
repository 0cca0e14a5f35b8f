#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace torch::optim {
class OptimizerParamState;
}

namespace tensortap::detail {

using NamedState = std::vector<std::pair<std::string_view, at::Tensor>>;

/// What an optimizer keeps for one parameter, under the names that it has in Python. Parts that are
/// not in use are undefined. Nothing for an optimizer that is not one of LibTorch's.
std::optional<NamedState> name_state(const torch::optim::OptimizerParamState& state);

}  // namespace tensortap::detail
