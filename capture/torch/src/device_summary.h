#pragma once

#include <ATen/core/Tensor.h>

namespace tensortap::detail {

/// Rows of Summary on the tensor's own device, by Torch ops that read no value on the host.
at::Tensor summaries_of(const at::Tensor& tensor);

}  // namespace tensortap::detail
