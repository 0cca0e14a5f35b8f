#include "reducers/selected_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

using Extents = std::span<const std::int64_t>;

std::uint64_t product_of(Extents extents) { return TensorView{.shape = extents}.element_count(); }

std::vector<std::byte> with_zeros(const Source& sparse) {
  std::vector<std::int64_t> indices(sparse.indices->element_count());
  copy_row_major(*sparse.indices, 0, std::as_writable_bytes(std::span(indices)));
  const auto dims = static_cast<std::size_t>(sparse.indices->shape[0]);
  const auto entries = static_cast<std::size_t>(sparse.indices->shape[1]);
  const std::size_t width = element_size(sparse.values.dtype);
  const std::size_t entry_bytes = product_of(sparse.shape.subspan(dims)) * width;
  std::vector<std::byte> dense(product_of(sparse.shape) * width);
  for (std::size_t entry = 0; entry < entries; ++entry) {
    std::int64_t place = 0;
    for (std::size_t dim = 0; dim < dims; ++dim) {
      const std::int64_t index = indices[(dim * entries) + entry];
      if (index < 0 || index >= sparse.shape[dim])
        throw BadValueError("it has an index out of range");
      place = (place * sparse.shape[dim]) + index;
    }
    copy_row_major(
        sparse.values, entry * entry_bytes,
        std::span(dense).subspan(static_cast<std::size_t>(place) * entry_bytes, entry_bytes));
  }
  return dense;
}

/// Whether a tensor that is shorter than the mask has its last positions, and not classes or heads
/// in their place. It does in cached generation, where the call's own inputs are as short.
bool has_last_positions(const PositionMask& mask, Extents shape) {
  const std::int64_t whole = mask.shape.back();
  const std::int64_t length = shape[mask.shape.size() - 1];
  if (std::ranges::count(mask.input_lengths, whole) == 0 &&
      std::ranges::count(mask.input_lengths, length) != 0) {
    return true;
  }
  // One position, as the logits of a prompt's last token, is safe if that hides nothing.
  if (length != 1 || shape.size() == mask.shape.size()) return false;
  const auto stride = static_cast<std::size_t>(whole);
  for (std::size_t last = stride - 1; last < mask.kept.size(); last += stride) {
    if (mask.kept[last] == 0) return false;
  }
  return true;
}

/// The mask, expanded to a tensor of `shape`, if it covers the leading dimensions of one.
std::optional<IndexedView> laid_over(const PositionMask& mask, Extents shape) {
  const std::size_t rank = mask.shape.size();
  if (rank > shape.size()) return std::nullopt;
  IndexedView laid = BasicIndex().apply({mask.kept.data(), DType::boolean, mask.shape});
  for (std::size_t dim = 0; dim < rank; ++dim) {
    const std::int64_t surplus = mask.shape[dim] - shape[dim];
    if (surplus < 0 || (surplus > 0 && (dim + 1 < rank || !has_last_positions(mask, shape)))) {
      return std::nullopt;
    }
    if (surplus > 0 && !mask.kept.empty()) laid.data = mask.kept.data() + surplus;
  }
  laid.shape.assign(shape.begin(), shape.end());
  laid.strides.resize(shape.size(), 0);
  return laid;
}

}  // namespace

SelectedValues::SelectedValues(const Source& tensor, const BasicIndex& index,
                               const PositionMask* mask) {
  TensorView dense = tensor.values;
  if (tensor.indices != nullptr) {
    filled_in_ = with_zeros(tensor);
    dense = {filled_in_.data(), dense.dtype, tensor.shape};
  }
  indexed_ = index.apply(dense);
  if (mask == nullptr || tensor.shape.empty()) return;

  // The mask is sliced along with the tensor, unless it fits only the slice.
  std::optional<IndexedView> laid = laid_over(*mask, tensor.shape);
  if (laid) {
    laid = index.apply(laid->view());
    for (std::size_t dim = 0; dim < laid->sources.size(); ++dim) {
      const std::int64_t from = laid->sources[dim];
      if (from >= 0 && from < std::ssize(mask->shape)) leading_ = dim + 1;
    }
  } else if (laid = laid_over(*mask, indexed_.shape); laid) {
    leading_ = mask->shape.size();
  } else if (product_of(tensor.shape) == 1) {
    return;  // a scalar, such as a loss of shape [1]
  } else {
    throw BadValueError(fmt::format("it has the shape {}, which does not begin like its mask's, {}",
                                    tensor.shape, mask->shape));
  }
  laid->shape.resize(leading_);
  laid->strides.resize(leading_);
  std::vector<std::uint8_t> kept(product_of(laid->shape));
  copy_row_major(laid->view(), 0, std::as_writable_bytes(std::span(kept)));
  gather_rows(kept);
}

void SelectedValues::gather_rows(std::span<const std::uint8_t> kept) {
  for (std::size_t row = 0; row < kept.size(); ++row) {
    if (kept[row] != 0) rows_.push_back(static_cast<std::int64_t>(row));
  }
  const Extents row = Extents(indexed_.shape).subspan(leading_);
  row_shape_.push_back(std::ssize(rows_));
  row_shape_.insert(row_shape_.end(), row.begin(), row.end());
  const std::size_t row_bytes = product_of(row) * element_size(indexed_.dtype);
  row_values_ = std::make_unique_for_overwrite<std::byte[]>(rows_.size() * row_bytes);
  for (std::size_t first = 0, end = 1; first < rows_.size(); first = end++) {
    while (end < rows_.size() && rows_[end] == rows_[end - 1] + 1) ++end;
    copy_row_major(indexed_.view(), static_cast<std::uint64_t>(rows_[first]) * row_bytes,
                   {row_values_.get() + (first * row_bytes), (end - first) * row_bytes});
  }
}

Source SelectedValues::source() const noexcept {
  const TensorView values =
      is_masked() ? TensorView{row_values_.get(), indexed_.dtype, row_shape_} : indexed_.view();
  return {.shape = values.shape, .values = values, .selected = this};
}

std::int64_t SelectedValues::index_of(std::int64_t row, std::size_t dim) const noexcept {
  const Extents later = Extents(indexed_.shape).subspan(dim + 1, leading_ - dim - 1);
  return rows_[static_cast<std::size_t>(row)] / static_cast<std::int64_t>(product_of(later)) %
         indexed_.shape[dim];
}

void SelectedValues::reduce_along(const ReduceJob& job, ForEachPart for_each_part) const {
  const auto leading = static_cast<std::int64_t>(leading_);
  std::vector<std::int64_t> dims;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> row_dims;  // the same among the rows, where the leading ones are one
  for (const std::int64_t given : job.per) {
    const std::int64_t dim =
        dims.emplace_back(given < 0 ? given + std::ssize(indexed_.shape) : given);
    shape.push_back(indexed_.shape[static_cast<std::size_t>(dim)]);
    if (dim >= leading) row_dims.push_back(dim - leading + 1);
  }
  const bool by_row = row_dims.size() < dims.size();
  if (by_row) row_dims.insert(row_dims.begin(), 0);
  const ReduceJob of_rows{.reducer = job.reducer, .per = row_dims, .payload = job.payload};
  reduce({.tensor = source().values}, {&of_rows, 1}, for_each_part);

  const SummaryArray found = decode_summary(job.reducer->kind, *job.payload);
  SummaryArray result = empty_summary(*job.reducer, dims, shape);
  const auto cells = static_cast<std::int64_t>(found.cell_count());
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    const std::int64_t row = by_row ? cell / (cells / std::ssize(rows_)) : 0;
    std::int64_t rest = cell;
    std::int64_t place = 0;
    std::int64_t stride = 1;
    for (std::size_t axis = dims.size(); axis-- > 0; stride *= shape[axis]) {
      if (dims[axis] < leading) {
        place += stride * index_of(row, static_cast<std::size_t>(dims[axis]));
      } else {
        place += stride * (rest % shape[axis]);
        rest /= shape[axis];
      }
    }
    job.reducer->merge(result.cell(static_cast<std::size_t>(place)),
                       found.cell(static_cast<std::size_t>(cell)));
  }
  encode_summary(result, *job.payload);
}

}  // namespace tensortap::detail
