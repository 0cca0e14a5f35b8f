#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/column_sums.h"
#include "reducers/accumulator.h"

namespace tensortap::detail {

/// Which cell each value of a Pass belongs to, when some dimensions are kept. Cells are numbered in
/// the pass's order of dimensions.
class AxisLayout {
 public:
  void reset(const Pass& pass, std::span<const std::int64_t> per);

  [[nodiscard]] std::size_t cell_count() const noexcept { return cells_; }
  /// 0 if values come in runs that belong to one cell. Otherwise neighbours are summed apart, in
  /// columns, and a cell has one column or a few.
  [[nodiscard]] std::size_t column_count() const noexcept { return cells_ * columns_per_cell_; }
  [[nodiscard]] std::size_t cell_of_column(std::size_t column) const noexcept {
    return columns_per_cell_ == 1 ? column : column / columns_per_cell_;
  }

  [[nodiscard]] SummaryArray empty_result(const Reducer& reducer) const {
    return empty_summary(reducer, dims_, shape_);
  }
  [[nodiscard]] std::size_t place_in_result(std::size_t cell) const noexcept;

  /// Cuts a block into `run(cell, values)`, or into `rows(first column, ValueRows)`.
  template <typename Run, typename Rows>
  void walk(const Block& block, const Run& run, const Rows& rows) const {
    const std::size_t length = groups_.back().extent;
    const std::size_t height = groups_.size() > 1 ? groups_[groups_.size() - 2].extent : 1;
    for (std::size_t done = 0; done < block.values.count;) {
      const std::size_t left = block.values.count - done;
      const std::size_t position = static_cast<std::size_t>(block.first) + done;
      const std::size_t row = position / length;
      const std::size_t offset = position % length;
      const std::size_t width = std::min(length - offset, left);
      if (columns_per_cell_ == 0) {
        run(index_of_row(row), block.values.slice(done, width));
        done += width;
      } else {
        const std::size_t count =
            width < length ? 1 : std::min(left / length, height - (row % height));
        rows((index_of_row(row) * length) + offset,
             ValueRows{block.values.slice(done, count * width), count, width});
        done += count * width;
      }
    }
  }

 private:
  /// Neighbouring dimensions that are all kept, or all reduced.
  struct Group {
    std::size_t extent;
    bool kept;
  };
  struct KeptDim {
    std::size_t extent;
    std::size_t result_stride;
  };

  /// Counts only the kept groups before the last group.
  [[nodiscard]] std::size_t index_of_row(std::size_t row) const noexcept;

  std::vector<std::int64_t> dims_;
  std::vector<std::int64_t> shape_;
  std::vector<KeptDim> kept_;  ///< in the pass's order
  std::vector<Group> groups_;
  std::size_t cells_ = 1;
  std::size_t columns_per_cell_ = 0;
};

}  // namespace tensortap::detail
