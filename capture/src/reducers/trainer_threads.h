#pragma once

#include <cstddef>
#include <functional>

namespace tensortap::detail {

/// A ForEachPart that runs on PyTorch's own threads, which are idle while a hook runs. Without
/// PyTorch in the process, or in a forked child, it uses the calling thread alone.
void run_on_trainer_threads(std::size_t parts, const std::function<void(std::size_t)>& work);

}  // namespace tensortap::detail
