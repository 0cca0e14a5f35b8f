#pragma once

#include <cstdint>

#include "tensortap/core/glob.h"
#include "tensortap/storage/id_map.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {

/// The part of a scan that is the same however the rows are stored.
class RowFilter {
 public:
  RowFilter(const Segment& segment, const Selection& selection, const RowVisitor& on_row,
            const FaultVisitor& on_fault)
      : segment_(segment),
        selection_(selection),
        on_row_(on_row),
        on_fault_(on_fault),
        texts_(segment.texts()),
        name_is_here_(selection.name && texts_.contains(*selection.name)) {}

  [[nodiscard]] bool wants_none() const noexcept {
    return selection_.name && !name_is_here_ && texts_.intact();
  }

  /// Also if the name is damaged, and may be a wanted one.
  bool wants_name(std::uint32_t id) {
    std::uint32_t verdict = verdicts_.get(id);
    if (verdict == undecided) {
      const auto name = texts_.text(id);
      if (!name) return !name_is_here_;
      verdict = selection_.wants_name(*name) ? wanted_name : other_name;
      verdicts_.set(id, verdict);
    }
    return verdict == wanted_name;
  }

  /// Goes by the row's step, name, mode and call.
  bool wants(const Row& row) {
    if (!selection_.steps.holds(row.step) || !wants_name(row.name) ||
        row.call != selection_.call.value_or(row.call)) {
      return false;
    }
    return !selection_.mode || texts_.text(row.mode).value_or(*selection_.mode) == *selection_.mode;
  }

  /// Hands on a wanted row that has passed its checksum, or what else is wrong with it.
  void deliver(const Row& row, std::uint64_t number) {
    if (!makes_sense(row)) {
      on_fault_(segment_.fault_at(row, number, "its row is damaged"));
    } else if (!selection_.wants_kind(segment_.series(), kind_of(segment_.series(), row))) {
      return;
    } else if (!texts_.text(row.name)) {
      Fault fault = segment_.fault_at(row, number, "a name is damaged");
      fault.unlikely = selection_.name.has_value();
      on_fault_(fault);
    } else if (!texts_.text(row.mode) || !texts_.text(row.attributes) ||
               texts_.shape(row.shape) == nullptr) {
      on_fault_(segment_.fault_at(row, number, "its mode, shape or attributes are damaged"));
    } else {
      ++delivered_;
      on_row_(row, number);
    }
  }
  [[nodiscard]] std::uint64_t delivered() const noexcept { return delivered_; }

 private:
  enum Verdict : std::uint8_t { undecided, wanted_name, other_name };

  [[nodiscard]] bool makes_sense(const Row& row) const {
    if (element_size(row.dtype) == 0 || row.layout > Layout::masked) return false;
    if (segment_.series() == Series::stats) return !row.has(Row::partial);
    const Slice slice = row.slice();
    const std::uint64_t heap = segment_.commit().used.heap;
    return row.encoding <= Encoding::exponents && slice.length <= max_slice_bytes &&
           slice.size <= slice.length && slice.offset <= heap &&
           slice.size <= heap - slice.offset &&
           (row.encoding != Encoding::raw || slice.size == slice.length || row.lives_in_value());
  }

  const Segment& segment_;
  const Selection& selection_;
  const RowVisitor& on_row_;
  const FaultVisitor& on_fault_;
  const SegmentTexts& texts_;
  bool name_is_here_;
  IdMap verdicts_;
  std::uint64_t delivered_ = 0;
};

}  // namespace tensortap::detail
