#include "tensortap/sdk/scan.h"

#include <unordered_map>

#include "history/history.h"
#include "history/replacements.h"
#include "history/run_view.h"
#include "query/record_loading.h"

namespace tensortap::detail {
namespace {

void scan_series(History& history, AttemptView& view, Series series, const Selection& selection,
                 const std::function<void(const ScannedRecord&)>& visit,
                 const FaultVisitor& on_fault) {
  FoundRow found;
  Replacements replacements;
  ScannedRecord record;
  record.series = series;
  record.rank = view.id().rank;
  record.attempt = view.id().attempt;
  record.view = &view;
  record.found = &found;
  const bool has_successor = history.has_successor(view.id());
  std::unordered_map<std::uint64_t, const StepSet*> taken_over;  // by the ids of name and mode
  const auto on_row = [&](const SegmentPtr& segment, const Row& row, std::uint64_t number) {
    if (segment != found.segment) {
      found.segment = segment;
      Selection nearby = selection;
      nearby.steps = selection.steps.within(segment->commit().steps);
      replacements = find_replacements(view, series, nearby);
    }
    if (row.has(Row::partial) || replacements.hide(series, row)) return;
    found.row = row;
    found.number = number;
    const SegmentTexts& texts = segment->texts();
    record.name = texts.text(row.name).value_or("");
    record.name_id = row.name;
    record.mode = texts.text(row.mode).value_or("");
    record.attributes = texts.text(row.attributes).value_or("");
    record.kind = kind_of(series, row);
    record.layout = row.layout;
    record.dtype = row.dtype;
    record.shape = *texts.shape(row.shape);
    record.step = row.step;
    record.call = row.call;
    record.seq = row.seq;
    record.ns_since_epoch = row.ns_since_epoch;
    record.lossy = is_lossy(row.encoding) || row.layout == Layout::masked;
    if (has_successor) {
      const StepSet*& steps = taken_over[std::uint64_t{row.name} << 32U | row.mode];
      if (steps == nullptr) steps = &history.taken_over(view.id(), record.name, record.mode);
      record.superseded = steps->holds(row.step);
    }
    if (series == Series::stats) record.stats = row.stats();
    record.value = row.has(Row::scalar) ? std::optional(row.slice().value) : std::nullopt;
    visit(record);
  };
  view.scan(series, selection, {.row = on_row, .fault = on_fault});
}

}  // namespace

std::optional<Record> ScannedRecord::load() const { return load_record(*view, *found); }

void scan(const Reader& reader, std::string_view pattern, const Query& query,
          const std::function<void(const ScannedRecord&)>& visit,
          const std::function<void(const DamageError&)>& on_damage) {
  History history(reader, query, pattern);
  scan(history, pattern, query, visit, on_damage);
}

void scan(History& history, std::string_view pattern, const Query& query,
          const std::function<void(const ScannedRecord&)>& visit,
          const std::function<void(const DamageError&)>& on_damage) {
  Selection selection = select_names(pattern, query);
  selection.steps = steps_of(query);
  const auto on_fault = [&](const Fault& fault) {
    if (fault.unlikely) return;
    try {
      fault.raise();
    } catch (const DamageError& error) {
      if (!on_damage) throw;
      on_damage(error);
    }
  };
  for (const AttemptId id : RunView(history.run()).attempts(query)) {
    AttemptView view(history.run(), id);
    for (const Series series : series_of(query.kind)) {
      scan_series(history, view, series, selection, visit, on_fault);
    }
  }
}

}  // namespace tensortap::detail
