#include "history/attempt_view.h"

#include <utility>

#include "tensortap/error.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/storage/vanished_error.h"

namespace tensortap::detail {
namespace {

bool is_listed(const Ledger& ledger, const Locator& locator) {
  return std::ranges::any_of(ledger.of(locator.series), [&](const LedgerEntry& entry) {
    return entry.locator.number == locator.number && entry.state != SegmentState::expired;
  });
}

}  // namespace

AttemptView::AttemptView(std::filesystem::path run, AttemptId id)
    : run_(std::move(run)), id_(id), folder_(attempt_folder(run_, id)) {
  load_ledger();
}

void AttemptView::load_ledger() {
  ledger_ = std::make_shared<const Ledger>(read_ledger(folder_));
  for (const Series series : every_series) {
    auto& expired = expired_.at(slot_of(series));
    expired.clear();
    for (const LedgerEntry& entry : ledger_->of(series)) {
      if (entry.state == SegmentState::expired) expired.push_back(entry.commit);
    }
  }
}

bool AttemptView::was_removed(const LedgerEntry& entry) {
  refresh_folder(folder_);
  if (is_listed(read_ledger(folder_), entry.locator)) return false;
  load_ledger();
  return true;
}

AttemptView::Opened AttemptView::open(const LedgerEntry& entry) {
  SegmentPtr& latest = latest_.at(slot_of(entry.locator.series));
  if (latest && latest->locator().number == entry.locator.number &&
      (entry.state == SegmentState::open || latest->commit().has(Commit::sealed))) {
    return {latest, std::nullopt};
  }
  const char* what = "the segment is missing or unreadable";
  if (entry.state != SegmentState::lost) {
    try {
      latest = Segment::open(folder_, entry);
      if (!latest && was_removed(entry)) return {};
      if (!latest) latest = Segment::open(folder_, entry);  // now that the folder is refreshed
      if (!latest && was_removed(entry)) return {};
      if (latest) return {latest, std::nullopt};
      what = "the segment is missing";
    } catch (const DamageError&) {
      what = "the segment's commit records are damaged or cut off";
    }
  }
  Fault fault{.file = folder_ / segment_file_name(entry.locator), .what = what};
  fault.steps = entry.commit.steps;
  if (entry.state == SegmentState::open) fault.steps.last = StepRange{}.last;
  return {nullptr, std::move(fault)};
}

void AttemptView::scan(Series series, const Selection& selection, const ScanVisitors& visitors) {
  Bookmark done;
  auto ledger = ledger_;
  for (std::size_t place = 0; place < ledger->of(series).size();) {
    const LedgerEntry& entry = ledger->of(series)[place];
    bool scanned = entry.state == SegmentState::expired;
    try {
      scanned = scanned || scan_entry(entry, selection, done, visitors);
    } catch (const VanishedError&) {
      if (!was_removed(entry)) throw;
    }
    if (!scanned) {
      ledger = ledger_;
      place = first_entry_from(ledger->of(series), done.position);
      continue;
    }
    done = {entry.commit.end_position, 0, std::max(done.next_seq, entry.commit.last_seq + 1)};
    ++place;
  }
}

bool AttemptView::scan_entry(const LedgerEntry& entry, const Selection& selection, Bookmark& done,
                             const ScanVisitors& visitors) {
  // It may have taken the place of segments that this scan has been through.
  const bool is_new = done.is_before(entry.commit);
  const Series series = entry.locator.series;
  const auto skips = [&](const Commit& commit) {
    return !commit.steps.meets(selection.steps) || (visitors.skip && visitors.skip(commit));
  };
  if (entry.state == SegmentState::sealed) {
    if (skips(entry.commit)) return true;
    const bool may_be_cut = std::ranges::any_of(
        expired_.at(slot_of(series)),
        [&](const Commit& expired) { return entry.commit.first_seq <= expired.last_seq; });
    if (visitors.index && is_new && !may_be_cut) {
      const auto index = NameIndex::open(folder_, entry);
      if (index && visitors.index(entry, *index)) return true;
    }
  }

  const auto report = [&](const Fault& fault) {
    if (visitors.fault && !is_early(fault) && concerns(entry, selection, fault)) {
      visitors.fault(fault);
    }
  };
  Opened opened = open(entry);
  if (opened.fault) {
    // Only a sealed segment's steps are known for sure.
    opened.fault->unlikely = !opened.fault->steps.meets(selection.steps);
    report(*opened.fault);
    return true;
  }
  if (!opened.segment) return false;
  if (skips(opened.segment->commit())) return true;
  const auto first_row = done.row_in(*opened.segment);
  const std::uint64_t from_seq = first_row ? 0 : done.next_seq;
  const auto visit = [&](const Row& row, std::uint64_t number) {
    if (row.seq >= from_seq && !is_cut(series, row)) visitors.row(opened.segment, row, number);
    done.pass(entry.commit, row, number);
  };
  opened.segment->scan(selection, visit, report, first_row.value_or(0));
  return true;
}

// Rows that do not say whose they are may still be ruled out by the name index.
bool AttemptView::concerns(const LedgerEntry& entry, const Selection& selection,
                           const Fault& fault) const {
  if (fault.name || !selection.name) return true;
  const auto index = NameIndex::open(folder_, entry);
  return !index || std::ranges::any_of(index->candidates(*selection.name), [&](const auto& group) {
    return group.steps.meets(fault.steps.within(selection.steps));
  });
}

bool AttemptView::is_cut(Series series, const Row& row) const {
  const auto& expired = expired_.at(slot_of(series));
  if (expired.empty() || series == Series::stats || row.slice().start == 0) return false;
  return std::ranges::any_of(expired, [&](const Commit& commit) {
    return commit.first_seq <= row.seq && row.seq <= commit.last_seq;
  });
}

bool AttemptView::is_early(const Fault& fault) {
  if (!fault.fresh) return false;
  if (!running_) running_ = read_status(run_, id_).state == RunState::running;
  return *running_;
}

std::size_t first_entry_from(std::span<const LedgerEntry> entries, std::uint64_t position) {
  const auto first = std::ranges::find_if(entries, [&](const LedgerEntry& entry) {
    return entry.commit.end_position > position || entry.commit.begin_position >= position ||
           entry.state == SegmentState::open;
  });
  return static_cast<std::size_t>(first - entries.begin());
}

std::span<const Series> series_of(std::optional<Kind> kind) {
  static constexpr std::array order{Series::stats,  Series::histograms, Series::summaries,
                                    Series::values, Series::tensors,    Series::window};
  if (!kind) return order;
  if (*kind == Kind::tensor) return std::span(order).subspan(3);
  return {std::ranges::find(order, series_of_reduced(*kind)), 1};
}

}  // namespace tensortap::detail
