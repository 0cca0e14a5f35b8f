#include <utility>

#include "format/checksum.h"
#include "format/file_io.h"
#include "read/row_filter.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {
namespace {

constexpr std::uint64_t zones_per_read = 4;

/// Whether the row's step, name, mode and call can be trusted, after mending one of them if the
/// checksum confirms it.
bool identify(Row& row, std::size_t size, std::uint64_t number) {
  const std::uint32_t error = row.parity ^ row.expected_parity();
  if (error == 0) return true;
  for (const std::size_t offset :
       {offsetof(Row, parity), offsetof(Row, step), offsetof(Row, step) + 4, offsetof(Row, name),
        offsetof(Row, mode), offsetof(Row, call)}) {
    auto words = std::bit_cast<std::array<std::uint32_t, sizeof(Row) / 4>>(row);
    words.at(offset / 4) ^= error;
    const auto mended = std::bit_cast<Row>(words);
    if (mended.checksum != row_checksum(mended, size, number)) continue;
    row = mended;
    return true;
  }
  return false;
}

}  // namespace

class Segment::Scan {
 public:
  Scan(const Segment& segment, const Selection& selection, const RowVisitor& on_row,
       const FaultVisitor& on_fault)
      : segment_(segment),
        selection_(selection),
        on_fault_(on_fault),
        filter_(segment, selection, on_row, on_fault),
        size_(row_size(segment.series())) {}

  std::uint64_t run(std::uint64_t begin, std::uint64_t end, std::uint64_t most) {
    if (filter_.wants_none()) return end;
    const std::uint64_t readable = segment_.present(segment_.locator_.offsets.index, end, size_);
    const StepRange& all = segment_.commit_.steps;
    const bool every_zone = selection_.steps.holds(all.first) && selection_.steps.holds(all.last);
    const auto wanted = [&](std::uint64_t row) {
      return every_zone || segment_.zone_steps(row / rows_per_zone).meets(selection_.steps);
    };
    const auto zone_end = [&](std::uint64_t row) {
      return std::min(readable, ((row / rows_per_zone) + 1) * rows_per_zone);
    };
    std::uint64_t row = begin;
    while (row < readable) {
      std::uint64_t stop = zone_end(row);
      if (wanted(row)) {
        for (std::uint64_t i = 1; i < zones_per_read && stop < readable && wanted(stop); ++i) {
          stop = zone_end(stop);
        }
        read_rows(row, stop);
      } else {
        report_unknown(all.last);
      }
      row = stop;
      if (filter_.delivered() >= most && !unknown_) return row;
    }
    if (row < end) note_unknown(row, end);
    report_unknown(all.last);
    return end;
  }

 private:
  void read_rows(std::uint64_t begin, std::uint64_t end) {
    buffer_.resize((end - begin) * size_);
    const std::size_t got = read_at(segment_.fd_, segment_.path_,
                                    segment_.locator_.offsets.index + (begin * size_), buffer_);
    const std::uint64_t count = got / size_;
    Row row{};
    for (std::uint64_t i = 0; i < count; ++i) {
      const std::byte* stored = buffer_.data() + (i * size_);
      // The parity is enough to pass over a row, which is most of a scan for one name.
      std::memcpy(writable_bytes_of(row).data(), stored, offsetof(Row, body));
      const bool sound = row.parity == row.expected_parity();
      if (sound) {
        pass_step(row.step);
        if (!filter_.wants(row)) continue;
      }
      std::memcpy(writable_bytes_of(row).data(), stored, size_);
      if (sound && row.checksum == row_checksum(row, size_, begin + i)) {
        filter_.deliver(row, begin + i);
      } else if (identify(row, size_, begin + i)) {
        pass_step(row.step);
        if (filter_.wants(row)) on_fault_(segment_.fault_at(row, begin + i, "its row is damaged"));
      } else {
        note_unknown(begin + i, begin + i + 1);
      }
    }
    if (begin + count < end) note_unknown(begin + count, end);
  }

  void pass_step(std::int64_t step) {
    if (unknown_) report_unknown(step);
    last_step_ = step;
  }

  void note_unknown(std::uint64_t begin, std::uint64_t end) {
    if (!unknown_) {
      unknown_ = Fault{.file = segment_.path_,
                       .what = "rows are damaged or cut off",
                       .steps = StepRange::none(),
                       .row = begin,
                       .fresh = segment_.is_fresh(begin)};
    }
    const std::uint64_t zone = begin / rows_per_zone;
    const bool one_zone = zone == (end - 1) / rows_per_zone;
    unknown_->steps.include(one_zone ? segment_.zone_steps(zone) : segment_.commit_.steps);
  }

  void report_unknown(std::int64_t next_step) {
    if (!unknown_) return;
    Fault fault = std::move(*unknown_);
    unknown_.reset();
    if (!segment_.commit_.has(Commit::unordered)) {
      fault.steps = fault.steps.within({last_step_, next_step});
    }
    if (fault.steps.meets(selection_.steps)) on_fault_(fault);
  }

  const Segment& segment_;
  const Selection& selection_;
  const FaultVisitor& on_fault_;
  RowFilter filter_;
  std::size_t size_;
  std::vector<std::byte> buffer_;
  std::int64_t last_step_ = StepRange{}.first;
  std::optional<Fault> unknown_;  // a run of rows that do not even say whose they are
};

std::uint64_t Segment::scan(const Selection& selection, const RowVisitor& on_row,
                            const FaultVisitor& on_fault, std::uint64_t begin, std::uint64_t end,
                            std::uint64_t most) const {
  end = std::min(end, commit_.used.rows);
  if (begin >= end || !commit_.steps.meets(selection.steps)) return end;
  if (commit_.has(Commit::compact))
    return scan_compact(selection, on_row, on_fault, begin, end, most);
  return Scan(*this, selection, on_row, on_fault).run(begin, end, most);
}

}  // namespace tensortap::detail
