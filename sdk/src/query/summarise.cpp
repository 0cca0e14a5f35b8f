#include <map>

#include "history/name_tally.h"
#include "history/replacements.h"
#include "history/run_view.h"
#include "tensortap/sdk/survey.h"

namespace tensortap::detail {
namespace {

struct Summary {
  NameSummary totals;
  StepRange steps = StepRange::none();
  std::int64_t latest_ns = std::numeric_limits<std::int64_t>::min();
};
using Summaries = std::map<std::pair<std::string, Kind>, Summary>;

/// From the tally's last row or, if that is damaged, from an earlier one of its name.
void describe_latest(AttemptView& view, Series series, const NameTally& tally, Summary& summary) {
  bool readable = false;
  const auto describe = [&](const Segment& segment, const Row& row) {
    readable = true;
    if (row.ns_since_epoch < summary.latest_ns) return;
    summary.latest_ns = row.ns_since_epoch;
    summary.totals.dtype = row.dtype;
    summary.totals.shape = *segment.texts().shape(row.shape);
    summary.totals.described = true;
  };
  const auto ledger = view.ledger();
  const auto& entries = ledger->of(series);
  const auto entry = std::find_if(entries.rbegin(), entries.rend(), [&](const LedgerEntry& e) {
    return e.locator.number == tally.last_segment && e.state != SegmentState::expired;
  });
  if (const SegmentPtr segment = entry == entries.rend() ? nullptr : view.open(*entry).segment) {
    segment->scan(
        {}, [&](const Row& row, std::uint64_t) { describe(*segment, row); }, [](const Fault&) {},
        tally.last_row, tally.last_row + 1);
  }
  if (readable) return;
  view.scan(series, {.name = tally.name, .mode = tally.mode, .kind = tally.kind},
            {.row = [&](const SegmentPtr& segment, const Row& row,
                        std::uint64_t) { describe(*segment, row); },
             .skip = [&](const Commit&) { return readable; }});
}

void discount_hidden(AttemptView& view, Series series, const Selection& selection,
                     Summaries& summaries) {
  Replacements replacements;
  const auto has_none = [&](const Commit& commit) {
    Selection nearby = selection;
    nearby.steps = commit.steps;
    replacements = find_replacements(view, series, nearby);
    return replacements.empty();
  };
  const auto discount = [&](const SegmentPtr& segment, const Row& row, std::uint64_t) {
    if (row.has(Row::partial) || !replacements.hide(series, row)) return;
    const std::string name(segment->texts().text(row.name).value_or(""));
    const auto found = summaries.find({name, kind_of(series, row)});
    if (found != summaries.end() && found->second.totals.records > 1)
      --found->second.totals.records;
  };
  view.scan(series, selection, {.row = discount, .skip = has_none});
}

}  // namespace

std::vector<NameSummary> summarise(const Reader& reader, std::string_view pattern,
                                   const Query& query) {
  const Selection selection = select_names(pattern, query);
  Summaries summaries;
  for (const AttemptId id : RunView(reader.path()).attempts(query)) {
    AttemptView view(reader.path(), id);
    for (const Series series : series_of(query.kind)) {
      std::vector<NameTally> tallies = tally_names(view, series, selection);
      std::ranges::sort(tallies, {}, &NameTally::last_segment);  // to open each segment once
      for (const NameTally& tally : tallies) {
        Summary& summary = summaries[{tally.name, tally.kind}];
        summary.totals.records += tally.records;
        summary.steps.include(tally.steps);
        describe_latest(view, series, tally, summary);
      }
    }
    for (const Series series : series_of(query.kind)) {
      discount_hidden(view, series, selection, summaries);
    }
  }
  std::vector<NameSummary> result;
  for (auto& [key, summary] : summaries) {
    std::tie(summary.totals.name, summary.totals.kind) = key;
    summary.totals.first_step = summary.steps.first;
    summary.totals.last_step = summary.steps.last;
    result.push_back(std::move(summary.totals));
  }
  return result;
}

}  // namespace tensortap::detail
