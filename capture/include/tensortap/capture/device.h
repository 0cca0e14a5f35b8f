#pragma once

#include <functional>
#include <vector>

#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// What Torch ops report of some of a tensor's values, in pinned memory that is never freed.
struct TorchOpsRow {
  double nan, posinf, neginf, zero;
  double min, max;  ///< of the finite values, if there are any
  double unit;
  /// Of (value - max) / unit, with `max` in the place of each value that is not finite.
  double mean, std;
  double count;
  double arrived;   ///< the device sets it, after all of the above
  double released;  ///< the Recorder sets it. With both set, the row may be used again
};

/// A tensor in a GPU's memory, for the length of a hook. Its work goes on the stream that produces
/// it, so a later in-place op cannot overtake that.
struct DeviceTensor {
  static constexpr int not_nvidia = -1;

  TensorView view{};   ///< the host never reads its `data`
  bool dense = false;  ///< if false, as for a sparse tensor, `view` is not used
  int device = not_nvidia;
  void* stream = nullptr;  ///< a CUstream
  bool capturing = false;  ///< true if the caller knows that its stream is capturing a graph
  /// Starts statistics by Torch ops, for where the kernels cannot run. May be empty, and may throw.
  std::function<std::vector<TorchOpsRow*>()> torch_ops{};
};

}  // namespace tensortap::detail
