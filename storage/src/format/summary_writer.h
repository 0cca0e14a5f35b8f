#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "format/file_io.h"
#include "tensortap/storage/name_index.h"
#include "tensortap/storage/segment_summary.h"

namespace tensortap::detail {

/// Makes what `read_summary` reads.
class SummaryWriter {
 public:
  SummaryWriter(Series series, const Commit& commit, SummaryBlocks blocks, std::size_t groups);

  /// Takes all the points of the `group`th of NameIndex::groups, in the order of storing.
  void add(std::size_t group, std::span<const Point> points);
  /// `offset` is the end of the file so far.
  void write(const DraftFile& file, std::uint64_t offset) const;

 private:
  Series series_;
  std::uint64_t commit_checksum_;
  SummaryBlocks blocks_;
  std::size_t groups_;
  std::vector<std::vector<Extremes>> columns_;
  std::vector<std::uint8_t> marks_;
};

}  // namespace tensortap::detail
