#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensortap/core/reducer.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// One result that is wanted of a tensor.
struct ReduceJob {
  const Reducer* reducer = nullptr;
  std::span<const std::int64_t>
      per{};  ///< the dimensions to keep; negative ones count from the end
  std::vector<std::byte>* payload = nullptr;  ///< becomes the record's bytes

  /// If not, the values may come in any order, and a sparse tensor need not be filled in.
  [[nodiscard]] bool needs_positions() const noexcept {
    return !per.empty() || reducer->needs_row_major;
  }
};

/// Calls `work(part)` once for each part below `parts`, on any threads, and waits for them all.
using ForEachPart = void (*)(std::size_t parts, const std::function<void(std::size_t)>& work);

struct ReduceInput {
  TensorView tensor;
  std::uint64_t more_zeros = 0;       ///< those that a sparse tensor leaves out
  const ShardPlace* place = nullptr;  ///< if `tensor` is a shard
};

/// Throws BadValueError, with a clause about "it", unless `job` can be done on `tensor`.
void check_job(const ReduceJob& job, const TensorView& tensor);

/// Does all the jobs, which have been checked, in one pass over the tensor: each block goes to
/// every reducer while it is in the cache. The results do not depend on `for_each_part`. Once it
/// has run on a thread, statistics and histograms allocate nothing there.
void reduce(const ReduceInput& input, std::span<const ReduceJob> jobs,
            ForEachPart for_each_part = nullptr);

struct ReduceOptions {
  std::vector<std::int64_t> per{};
  const ShardPlace* place = nullptr;
};

/// What a listener would have stored of `tensor`. Throws BadValueError as `check_job` does.
SummaryArray summarise(const Reducer& reducer, const TensorView& tensor,
                       const ReduceOptions& options = {});

}  // namespace tensortap::detail
