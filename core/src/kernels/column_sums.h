#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/value_blocks.h"

namespace tensortap::detail {

/// Values as a row-major matrix.
struct ValueRows {
  ValueBlock values;
  std::size_t rows;
  std::size_t columns;
};

/// A rectangle of ValueRows.
struct Tile {
  std::size_t row;
  std::size_t rows;
  std::size_t column;
  std::size_t columns;
};

/// Running sums down each of many columns, with one lane of a vector for each.
class ColumnSums {
 public:
  enum class Set : std::uint8_t { for_stats, for_moments };

  enum Field : std::uint8_t {
    count,   ///< the other fields mean nothing while this is 0
    origin,  ///< one of the column's values
    sum,     ///< of value - origin, as are the higher powers
    squares,
    // Only for statistics:
    low,
    high,
    zeros,
    // Only for moments, in the same memory:
    cubes = low,
    fourths,
    magnitudes,
    least,  ///< the smallest magnitude above zero, or infinity
    field_count,
  };

  void reset(std::size_t columns, Set set) {
    size_ = columns;
    set_ = set;
    // An odd number of cache lines, so that a column's fields do not evict one another.
    stride_ = columns == 0 ? 0 : ((columns / 8 + 1) | 1U) * 8;
    fields_.assign(stride_ * field_count, 0);
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] double at(Field field, std::size_t column) const noexcept {
    return fields_[(field * stride_) + column];
  }

  /// Adds `rows` to the columns from `first` on. Returns the tiles that it has left out: those with
  /// a value that is not finite or is extreme, and the columns that fill no vector. Needs
  /// DefaultFloatMode.
  std::span<const Tile> add(const ValueRows& rows, std::size_t first);

 private:
  std::size_t size_ = 0;
  std::size_t stride_ = 0;
  Set set_ = Set::for_stats;
  std::vector<double> fields_;
  std::vector<Tile> left_out_;
};

}  // namespace tensortap::detail
