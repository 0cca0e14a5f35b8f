#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensortap/storage/name_index.h"
#include "tensortap/storage/segment_summary.h"

namespace tensortap::detail {

/// Makes what `read_summary` reads.
class SummaryWriter {
 public:
  SummaryWriter(Series series, SummaryBlocks blocks, std::size_t groups);

  /// Uses up all the points of the `group`th of NameIndex::groups, in the order of storing.
  void add(std::size_t group, std::vector<Point>& points);

  [[nodiscard]] std::span<const std::uint8_t> marks() const noexcept { return marks_; }
  /// Column after column, each with as many cells as `marks`.
  [[nodiscard]] std::span<const Extremes> extremes() const noexcept { return extremes_; }

 private:
  Series series_;
  SummaryBlocks blocks_;
  std::size_t groups_;
  std::vector<std::uint8_t> marks_;
  std::vector<Extremes> extremes_;
};

}  // namespace tensortap::detail
