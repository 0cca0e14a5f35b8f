#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tensortap/kind.h"

namespace tensortap {

/// What a reducer makes of a tensor: a cell of a few numbers for each index of the dimensions that
/// it kept, or one cell if it kept none. Only its reducer knows what the numbers mean.
struct SummaryArray {
  Kind kind = Kind::tensor;           ///< which stands for "nothing yet"
  std::vector<std::int64_t> dims{};   ///< the tensor's dimensions that were kept, counted from 0
  std::vector<std::int64_t> shape{};  ///< their extents
  std::size_t width = 0;              ///< numbers in a cell
  std::vector<double> numbers{};      ///< [shape..., width]

  [[nodiscard]] std::size_t cell_count() const noexcept {
    return width == 0 ? 0 : numbers.size() / width;
  }
  [[nodiscard]] std::span<const double> cell(std::size_t index) const noexcept {
    return std::span(numbers).subspan(index * width, width);
  }
  [[nodiscard]] std::span<double> cell(std::size_t index) noexcept {
    return std::span(numbers).subspan(index * width, width);
  }

  /// That statistic of each cell, in row-major order. Throws BadValueError, which lists those that
  /// there are, for any other name.
  [[nodiscard]] std::vector<double> statistic(std::string_view name) const;
};

}  // namespace tensortap
