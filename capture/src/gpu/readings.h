#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gpu/cuda/parcel.h"
#include "gpu/kernels/arguments.h"
#include "gpu/late_result.h"
#include "tensortap/core/reduce.h"

// Describes tensors and reducers to the kernels. Nothing here calls CUDA.
namespace tensortap::detail::gpu {

inline constexpr DType last_byte_dtype = DType::float8_e8m0fnu;

/// One pass of the kernel over a tensor, for all the reducers that keep the same dimensions.
struct Reading {
  Row row{};
  DType dtype = DType::float32;
  std::vector<std::int64_t> dims;   ///< the kept ones, counted from 0
  std::vector<std::int64_t> shape;  ///< their extents
  std::shared_ptr<Parcel> parcel;   ///< null until it is launched

  [[nodiscard]] U64 value_count() const noexcept { return row.kept.size * row.reduced.size; }
  [[nodiscard]] std::size_t result_size() const noexcept;
  [[nodiscard]] Row* rows_after_result() const noexcept {
    return reinterpret_cast<Row*>(parcel->data() + result_size());
  }
};

/// What a device does for one tensor.
struct TensorWork {
  std::vector<std::shared_ptr<Reading>> readings;
  std::vector<Late> results;  ///< by job
};

/// Whether the kernels can read the tensor at all.
bool is_readable(const TensorView& tensor) noexcept;

/// For a readable tensor and checked jobs; one without a reducer gets no result. Nothing if a job
/// needs the host.
std::optional<TensorWork> plan_work(const TensorView& tensor, std::span<const ReduceJob> jobs,
                                    const ShardPlace* place);

/// For a readable tensor. It leaves out the receipt and the ticket.
CopyArguments plan_copy(const TensorView& tensor, U64 offset, U64 size, U64 target) noexcept;

/// The record's bytes that `reducer` makes of `reading`, once that has arrived.
Late result_of(std::shared_ptr<const Reading> reading, const Reducer& reducer);

}  // namespace tensortap::detail::gpu
