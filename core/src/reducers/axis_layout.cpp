#include "reducers/axis_layout.h"

namespace tensortap::detail {

void AxisLayout::reset(const Pass& pass, std::span<const std::int64_t> per) {
  const TensorView& tensor = pass.input.tensor;
  dims_.clear();
  shape_.clear();
  for (const std::int64_t dim : per) {
    dims_.push_back(dim < 0 ? dim + std::ssize(tensor.shape) : dim);
    shape_.push_back(tensor.shape[static_cast<std::size_t>(dims_.back())]);
  }
  cells_ = TensorView{.shape = shape_}.element_count();
  columns_per_cell_ = 0;
  kept_.clear();
  groups_.clear();
  if (cells_ <= 1 || tensor.element_count() == 0) return;

  for (const std::size_t dim : pass.order) {
    const auto extent = static_cast<std::size_t>(tensor.shape[dim]);
    if (extent == 1) continue;
    const auto found = std::ranges::find(dims_, static_cast<std::int64_t>(dim));
    const bool kept = found != dims_.end();
    if (kept) {
      const auto later = std::span(shape_).last(static_cast<std::size_t>(dims_.end() - found - 1));
      kept_.push_back({extent, TensorView{.shape = later}.element_count()});
    }
    if (groups_.empty() || groups_.back().kept != kept) groups_.push_back({1, kept});
    groups_.back().extent *= extent;
  }

  // Each run ends in sums across a vector, and a merge. Many short runs, such as a head's 64
  // features of every token, are cheaper as columns.
  constexpr std::size_t long_run = 512;
  const Group last = groups_.back();
  const std::size_t runs_in_cell = tensor.element_count() / cells_ / last.extent;
  if (last.kept) {
    columns_per_cell_ = 1;
  } else if (last.extent < long_run && runs_in_cell >= last.extent) {
    columns_per_cell_ = last.extent;
    groups_.pop_back();
    groups_.back().extent *= last.extent;
  }
}

std::size_t AxisLayout::index_of_row(std::size_t row) const noexcept {
  std::size_t index = 0;
  std::size_t stride = 1;
  for (std::size_t group = groups_.size() - 1; group-- > 0;) {
    const auto [extent, kept] = groups_[group];
    if (kept) {
      index += row % extent * stride;
      stride *= extent;
    }
    row /= extent;
  }
  return index;
}

std::size_t AxisLayout::place_in_result(std::size_t cell) const noexcept {
  if (kept_.size() <= 1) return cell;
  std::size_t place = 0;
  for (std::size_t dim = kept_.size(); dim-- > 0;) {
    place += cell % kept_[dim].extent * kept_[dim].result_stride;
    cell /= kept_[dim].extent;
  }
  return place;
}

}  // namespace tensortap::detail
