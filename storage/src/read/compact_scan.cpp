#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "read/compact_file.h"
#include "read/row_filter.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {

/// Takes one block at a time: finds the places of the wanted rows, and visits them by number.
class Segment::CompactScan {
 public:
  CompactScan(const Segment& segment, CompactFile& file, const Selection& selection,
              const RowVisitor& on_row, const FaultVisitor& on_fault)
      : segment_(segment),
        file_(file),
        directory_(file.directory()),
        selection_(selection),
        on_row_(on_row),
        on_fault_(on_fault),
        every_name_(!selection.name && selection.pattern == "*"),
        every_step_(selection.steps.holds(segment.commit_.steps.first) &&
                    selection.steps.holds(segment.commit_.steps.last)) {
    if (const auto name = selection.only_name()) named_curves_ = file.curves(name);
  }

  std::uint64_t run(std::uint64_t begin, std::uint64_t end, std::uint64_t most) {
    if (named_curves_ && named_curves_->empty()) return end;
    RowFilter filter(segment_, selection_, on_row_, on_fault_);
    if (every_name_ && most < end - begin) end = begin + most;
    while (begin < end && filter.delivered() < most) {
      enter_block(begin, end);
      find_rows(filter);
      begin = visit_rows(filter, most - filter.delivered());
    }
    return begin;
  }

 private:
  void enter_block(std::uint64_t begin, std::uint64_t end) {
    block_first_ = begin - (begin % directory_.block_rows);
    block_size_ = std::min(directory_.block_rows, segment_.commit_.used.rows - block_first_);
    begin_ = begin;
    end_ = std::min(end, block_first_ + block_size_);
    whole_block_ = every_name_ && every_step_ && end_ - begin_ == block_size_;
    chunks_.clear();
    for (std::uint64_t place = 0; place < block_size_; place += records_per_chunk) {
      chunks_.push_back(file_.chunk((block_first_ + place) / records_per_chunk, !whole_block_));
    }
    reported_.assign(chunks_.size(), false);
    found_.clear();
  }

  void find_rows(RowFilter& filter) {
    if (named_curves_) {
      for (const StoredCurve& curve : *named_curves_) {
        for (const Stretch& stretch : curve.stretches) {
          if (stretch.first - block_first_ >= block_size_) continue;
          const std::uint64_t first = stretch.first - block_first_;
          search(filter, first, std::min(first + stretch.rows, block_size_));
        }
      }
    } else if (every_name_ && every_step_ && list_by_number()) {
      return;
    } else {
      search(filter, 0, block_size_);
    }
    std::ranges::sort(found_);
  }

  bool list_by_number() {
    const auto places = file_.places_in(block_first_ / directory_.block_rows);
    for (std::uint64_t number = begin_; number < end_ && !places.empty(); ++number) {
      found_.push_back(number << 32U | places[number - block_first_]);
    }
    return !places.empty();
  }

  /// Places count from the block's start.
  void search(RowFilter& filter, std::uint64_t begin, std::uint64_t end) {
    while (begin < end) {
      RecordChunk& chunk = chunks_[begin / records_per_chunk];
      const std::uint64_t base = chunk.first_place() - block_first_;
      const std::uint64_t stop = std::min(end, base + records_per_chunk);
      if (directory_.chunk_steps[chunk.number()].meets(selection_.steps) &&
          !search_chunk(filter, chunk, begin - base, stop - base)) {
        report(chunk);
      }
      begin = stop;
    }
  }

  /// False if it is damaged.
  bool search_chunk(RowFilter& filter, RecordChunk& chunk, std::uint64_t begin, std::uint64_t end) {
    const WordColumn* steps = chunk.word(word_at(offsetof(Row, step)));
    const WordColumn* names = chunk.word(word_at(offsetof(Row, name)));
    if (steps == nullptr || names == nullptr) return false;
    const WordColumn* numbers = nullptr;
    for (std::uint64_t i = begin; i < end; ++i) {
      if (!selection_.steps.holds(static_cast<std::int64_t>((*steps)[i])) ||
          !filter.wants_name(static_cast<std::uint32_t>((*names)[i]))) {
        continue;
      }
      if (numbers == nullptr) numbers = chunk.word(0);
      if (numbers == nullptr) return false;
      const std::uint64_t number = (*numbers)[i];
      if (number < begin_ || number >= end_) continue;
      found_.push_back(number << 32U | (chunk.first_place() - block_first_ + i));
    }
    return true;
  }

  /// Returns the number of the row to go on from.
  std::uint64_t visit_rows(RowFilter& filter, std::uint64_t most) {
    std::uint64_t stop = end_;
    if (found_.size() > most) {
      stop = found_[most] >> 32U;
      found_.resize(most);
    }
    // Damage is told first, as it is when the search meets it.
    for (const std::uint64_t found : found_) {
      RecordChunk& chunk = chunks_[static_cast<std::uint32_t>(found) / records_per_chunk];
      if (!chunk.inflate_all()) report(chunk);
    }
    for (const std::uint64_t found : found_) {
      const auto place = static_cast<std::uint32_t>(found);
      if (reported_[place / records_per_chunk]) continue;
      const auto row =
          std::bit_cast<Row>(chunks_[place / records_per_chunk].row(place % records_per_chunk));
      if (filter.wants(row)) filter.deliver(row, found >> 32U);
    }
    return stop;
  }

  /// A fault for each wanted curve that has records in a damaged chunk.
  void report(const RecordChunk& chunk) {
    const std::uint64_t in_block = (chunk.first_place() - block_first_) / records_per_chunk;
    if (reported_[in_block]) return;
    reported_[in_block] = true;
    const StepRange steps = directory_.chunk_steps[chunk.number()];
    Fault fault{.file = segment_.path_, .what = "a chunk of rows is damaged", .steps = steps};
    fault.row = begin_;
    const auto curves = named_curves_ ? named_curves_ : file_.curves(std::nullopt);
    if (!curves) return on_fault_(fault);
    for (const StoredCurve& curve : *curves) {
      if (!selection_.wants_name(curve.name) ||
          curve.mode != selection_.mode.value_or(curve.mode) ||
          !selection_.wants_kind(segment_.series(), curve.kind())) {
        continue;
      }
      fault.name = curve.name;
      fault.mode = curve.mode;
      for (const Stretch& stretch : curve.stretches) {
        fault.steps = stretch.steps.within(steps);
        if (stretch.first < chunk.first_place() + chunk.size() &&
            chunk.first_place() < std::uint64_t{stretch.first} + stretch.rows &&
            fault.steps.meets(selection_.steps)) {
          on_fault_(fault);
        }
      }
    }
  }

  const Segment& segment_;
  CompactFile& file_;
  const Directory& directory_;
  const Selection& selection_;
  const RowVisitor& on_row_;
  const FaultVisitor& on_fault_;
  bool every_name_;
  bool every_step_;
  std::optional<std::vector<StoredCurve>> named_curves_;

  // The block in hand, and the rows of it that the scan covers:
  std::uint64_t block_first_ = 0;
  std::uint64_t block_size_ = 0;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
  bool whole_block_ = false;
  std::vector<RecordChunk> chunks_;
  std::vector<bool> reported_;
  std::vector<std::uint64_t> found_;  // number << 32 | place
};

std::uint64_t Segment::scan_compact(const Selection& selection, const RowVisitor& on_row,
                                    const FaultVisitor& on_fault, std::uint64_t begin,
                                    std::uint64_t end, std::uint64_t most) const {
  if (compact_)
    return CompactScan(*this, *compact_, selection, on_row, on_fault).run(begin, end, most);
  on_fault({.file = path_,
            .what = "the segment's directory is damaged or cut off",
            .steps = commit_.steps,
            .row = begin});
  return end;
}

}  // namespace tensortap::detail
