#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/column_sums.h"
#include "reducers/accumulator.h"
#include "reducers/axis_layout.h"
#include "tensortap/core/tensor_copy.h"

namespace tensortap::detail {

/// Keeps a mergeable `Measure::Cell` for each index of the job's `per`. `Measure` has
///   static constexpr ColumnSums::Set sums;
///   static Cell of_values(const ValueBlock&, const Stats& of_them, std::uint64_t weight);
///   static Cell of_column(const ColumnSums&, std::size_t column);
///   static void write(const Cell&, std::span<double> cell);
template <typename Measure>
class AxisAccumulator final : public Accumulator {
 public:
  void begin(const Pass& pass, const ReduceJob& job) override {
    reducer_ = job.reducer;
    layout_.reset(pass, job.per);
    cells_.assign(layout_.cell_count(), {});
    columns_.reset(layout_.column_count(), Measure::sums);
    expect_non_finite_ = false;
  }

  [[nodiscard]] std::size_t breadth() const noexcept override {
    return std::max(cells_.size(), columns_.size());
  }

  void add(Block& block) override {
    if (cells_.size() == 1) {
      cells_[0].merge(Measure::of_values(block.values, block.stats(), block.weight));
      return;
    }
    layout_.walk(
        block, [this](std::size_t cell, const ValueBlock& values) { add_run(cell, values); },
        [this](std::size_t first, const ValueRows& rows) {
          for (const Tile& tile : columns_.add(rows, first)) add_by_column(rows, tile, first);
        });
  }

  void merge(Accumulator& later) override {
    auto& other = static_cast<AxisAccumulator&>(later);
    other.move_columns_to_cells();
    for (std::size_t cell = 0; cell < cells_.size(); ++cell) cells_[cell].merge(other.cells_[cell]);
  }

  void finish(std::vector<std::byte>& payload) override {
    move_columns_to_cells();
    SummaryArray result = layout_.empty_result(*reducer_);
    for (std::size_t cell = 0; cell < cells_.size(); ++cell) {
      Measure::write(cells_[cell], result.cell(layout_.place_in_result(cell)));
    }
    encode_summary(result, payload);
  }

 private:
  void add_run(std::size_t cell, const ValueBlock& values) {
    cells_[cell].merge(Measure::of_values(values, block_stats(values, expect_non_finite_), 1));
  }

  /// For the values that the column kernel has left out.
  void add_by_column(const ValueRows& rows, const Tile& tile, std::size_t first_column) {
    const DType dtype = rows.values.dtype;
    const auto height = static_cast<std::int64_t>(tile.rows);
    const auto stride = static_cast<std::int64_t>(rows.columns);
    gathered_.resize(tile.rows);
    const auto room =
        std::as_writable_bytes(std::span(gathered_)).first(tile.rows * element_size(dtype));
    for (std::size_t column = tile.column; column < tile.column + tile.columns; ++column) {
      const void* top = rows.values.slice((tile.row * rows.columns) + column, 1).data;
      copy_row_major({top, dtype, {&height, 1}, {&stride, 1}}, 0, room);
      add_run(layout_.cell_of_column(first_column + column), {dtype, room.data(), tile.rows});
    }
  }

  void move_columns_to_cells() {
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      if (columns_.at(ColumnSums::count, column) == 0) continue;
      cells_[layout_.cell_of_column(column)].merge(Measure::of_column(columns_, column));
    }
  }

  const Reducer* reducer_ = nullptr;
  AxisLayout layout_;
  std::vector<typename Measure::Cell> cells_;
  ColumnSums columns_;
  std::vector<double> gathered_;
  bool expect_non_finite_ = false;
};

}  // namespace tensortap::detail
