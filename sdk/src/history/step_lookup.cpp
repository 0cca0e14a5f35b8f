#include "history/step_lookup.h"

#include <map>

#include "history/findings.h"
#include "query/record_loading.h"

namespace tensortap::detail {
namespace {

std::vector<FoundRow> gather(AttemptView& view, Kind kind, const Selection& selection,
                             Findings& findings) {
  std::vector<FoundRow> rows;
  const auto keep = [&](const SegmentPtr& segment, const Row& row, std::uint64_t number) {
    findings.found_in(segment->series());
    if (!row.has(Row::partial)) rows.push_back({segment, row, number});
  };
  for (const Series series : series_of(kind)) {
    view.scan(series, selection, {.row = keep, .fault = findings.faults_in(series)});
  }
  if (rows.size() < 2) return rows;

  std::ranges::stable_sort(rows, {}, [](const FoundRow& found) { return found.row.seq; });
  std::map<std::uint32_t, std::uint64_t> visible_from;
  for (const FoundRow& found : rows) {
    if (found.row.has(Row::replaces)) visible_from[found.row.call] = found.row.seq;
  }
  std::erase_if(
      rows, [&](const FoundRow& found) { return found.row.seq < visible_from[found.row.call]; });
  return rows;
}

}  // namespace

std::vector<FoundRow> find_records(AttemptView& view, Kind kind, const Selection& selection) {
  Findings findings;
  std::vector<FoundRow> rows = gather(view, kind, selection, findings);
  findings.check();
  return rows;
}

std::optional<FoundRow> find_latest(AttemptView& view, const Selection& selection) {
  Findings findings;
  std::optional<FoundRow> latest;
  for (FoundRow& found : gather(view, Kind::tensor, selection, findings)) {
    if (!latest || found.row.call >= latest->row.call) latest = std::move(found);
  }
  findings.check(
      [&](const Fault& fault) { return latest && fault.call && *fault.call < latest->row.call; });
  return latest;
}

std::optional<Stats> find_stats(AttemptView& view, const Selection& selection) {
  std::optional<Stats> total;
  for (const FoundRow& found : find_records(view, Kind::stats, selection)) {
    merge_into(total, found.row.stats());
  }
  if (total) return total;
  for (const FoundRow& found : find_records(view, Kind::tensor, selection)) {
    if (const auto tensor = load_record(view, found)) merge_into(total, stats_of(*tensor));
  }
  return total;
}

bool add_histogram(AttemptView& view, const Selection& selection, BinCounts& bins) {
  bool added = false;
  for (const FoundRow& found : find_records(view, Kind::histogram, selection)) {
    if (const auto payload = load_payload(view, found)) {
      bins.add_encoded(payload->bytes);
      added = true;
    }
  }
  if (added) return true;
  for (const FoundRow& found : find_records(view, Kind::tensor, selection)) {
    if (const auto tensor = load_record(view, found)) {
      add_to_bins(*tensor, bins);
      added = true;
    }
  }
  return added;
}

}  // namespace tensortap::detail
