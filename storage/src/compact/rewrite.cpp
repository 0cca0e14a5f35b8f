#include "compact/rewrite.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "compact/compact_writer.h"
#include "tensortap/error.h"
#include "write/segment_writer.h"

namespace tensortap::detail {

Rewrite::Rewrite(std::filesystem::path attempt, Ledger& ledger,
                 std::span<const LedgerEntry> sources, std::uint64_t block_rows,
                 Heartbeat heartbeat)
    : attempt_(std::move(attempt)),
      sources_(sources.begin(), sources.end()),
      name_{sources.front().locator.series,
            ledger.next_number.at(slot_of(sources.front().locator.series))++},
      block_rows_(block_rows),
      heartbeat_(std::move(heartbeat)) {}

std::uint64_t Rewrite::source_rows() const noexcept {
  std::uint64_t rows = 0;
  for (const LedgerEntry& source : sources_) rows += source.commit.used.rows;
  return rows;
}

bool Rewrite::for_each_row(const std::function<void(const Segment&)>& begin_source,
                           const Visitor& visit) {
  constexpr std::uint64_t rows_per_beat = 256;
  try {
    for (latest_source_ = 0; latest_source_ < sources_.size(); ++latest_source_) {
      const auto segment = Segment::open(attempt_, sources_[latest_source_]);
      if (!segment) return false;
      begin_source(*segment);
      const auto on_row = [&](const Row& row, std::uint64_t number) {
        if (number % rows_per_beat == 0) heartbeat_();
        visit(*segment, row, number);
      };
      segment->scan({}, on_row, [](const Fault& fault) { fault.raise(); });
    }
  } catch (const DamageError&) {
    return false;
  }
  return true;
}

bool Rewrite::read(const Visitor& visit) {
  return for_each_row([](const Segment&) {}, visit);
}

void Rewrite::write(const Filter& keep) {
  CompactWriter writer(attempt_, name_, block_rows_, source_rows());
  const auto begin_source = [&](const Segment& segment) {
    if (!keep) writer.note_origins(segment);
  };
  const auto copy = [&](const Segment& segment, const Row& row, std::uint64_t number) {
    if (!keep || keep(segment, row)) writer.add(segment, row, number);
  };
  if (!for_each_row(begin_source, copy)) return;
  result_ =
      writer.finish(sources_.front().commit, sources_.back().commit, keep ? Commit::thinned : 0);
}

void Rewrite::abandon() const {
  ::unlink((attempt_ / segment_file_name(name_)).c_str());  // or else the next writer does
}

void Rewrite::finish(Ledger& ledger) {
  auto& entries = ledger.of(name_.series);
  const auto first = std::ranges::find_if(entries, [&](const LedgerEntry& entry) {
    return entry.state == SegmentState::sealed &&
           entry.locator.number == sources_.front().locator.number;
  });
  if (!result_) {
    first[static_cast<std::ptrdiff_t>(latest_source_)].damaged = 1;
    write_ledger(attempt_, ledger, false);
    return;
  }
  *first = *result_;
  entries.erase(first + 1, first + std::ssize(sources_));
  write_ledger(attempt_, ledger, true);
  for (const LedgerEntry& source : sources_) remove_segment(attempt_, source.locator);
}

}  // namespace tensortap::detail
