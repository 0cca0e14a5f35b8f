#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "reducers/call_masks.h"
#include "reducers/source.h"
#include "tensortap/core/basic_index.h"
#include "tensortap/core/reduce.h"

namespace tensortap::detail {

/// What is left of a tensor after a listener's `index` and then its `mask`, as a dense tensor.
class SelectedValues {
 public:
  /// `mask` may be null. Throws BadValueError, with a clause about "it", if either does not fit.
  SelectedValues(const Source& tensor, const BasicIndex& index, const PositionMask* mask);
  SelectedValues(const SelectedValues&) = delete;
  SelectedValues& operator=(const SelectedValues&) = delete;
  ~SelectedValues() = default;

  [[nodiscard]] Source source() const noexcept;
  /// Whether a mask has made one dimension of rows out of the leading ones.
  [[nodiscard]] bool is_masked() const noexcept { return !row_shape_.empty(); }
  /// What `per` refers to: the tensor after `index`, with the dimensions that it had before `mask`.
  [[nodiscard]] TensorView unmasked() const noexcept { return indexed_.view(); }

  /// Does a job with a `per` on masked values. An index with nothing left gets an empty cell.
  void reduce_along(const ReduceJob& job, ForEachPart for_each_part) const;

 private:
  void gather_rows(std::span<const std::uint8_t> kept);
  /// Where the kept row `row` was, along the leading dimension `dim`.
  [[nodiscard]] std::int64_t index_of(std::int64_t row, std::size_t dim) const noexcept;

  std::vector<std::byte> filled_in_;  ///< a sparse tensor with its zeros
  IndexedView indexed_;
  std::size_t leading_ = 0;         ///< how many dimensions the mask covers
  std::vector<std::int64_t> rows_;  ///< the positions in those that it keeps
  std::vector<std::int64_t> row_shape_;
  std::unique_ptr<std::byte[]> row_values_;
};

}  // namespace tensortap::detail
