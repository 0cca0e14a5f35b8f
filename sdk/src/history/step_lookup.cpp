#include "history/step_lookup.h"

#include <algorithm>
#include <utility>

#include "history/fault_log.h"
#include "tensortap/storage/replacements.h"

namespace tensortap::detail {
namespace {

std::vector<FoundRow> gather(AttemptView& view, Kind kind, Selection selection, FaultLog& log) {
  selection.kind = kind;
  std::vector<FoundRow> rows;
  const auto keep = [&](const SegmentPtr& segment, const Row& row, std::uint64_t number) {
    log.found_in(segment->series());
    if (!row.has(Row::partial)) rows.push_back({segment, row, number});
  };
  for (const Series series : series_of(kind)) {
    view.scan(series, selection, {.row = keep, .fault = log.faults_in(series)});
  }
  std::ranges::stable_sort(rows, {}, [](const FoundRow& found) { return found.row.seq; });
  drop_replaced(
      rows, [](const FoundRow& found) { return identity_of(found.segment->series(), found.row); },
      [](const FoundRow& found) { return found.row.has(Row::replaces); });
  return rows;
}

}  // namespace

std::vector<FoundRow> find_records(AttemptView& view, Kind kind, const Selection& selection) {
  FaultLog log;
  std::vector<FoundRow> rows = gather(view, kind, selection, log);
  log.check();
  return rows;
}

std::optional<FoundRow> find_latest(AttemptView& view, Kind kind, const Selection& selection) {
  FaultLog log;
  std::optional<FoundRow> latest;
  for (FoundRow& found : gather(view, kind, selection, log)) {
    if (!latest || found.row.call >= latest->row.call) latest = std::move(found);
  }
  log.check([&](Series, const Fault& fault) {
    return latest && fault.call && *fault.call < latest->row.call;
  });
  return latest;
}

}  // namespace tensortap::detail
