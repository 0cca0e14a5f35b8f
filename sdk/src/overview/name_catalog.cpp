#include "overview/name_catalog.h"

#include "history/name_tally.h"
#include "tensortap/storage/segment_summary.h"

namespace tensortap::detail {

std::vector<NameCatalog::Part> NameCatalog::update(AttemptView& view, Series series) {
  auto parts = try_update(view, series);
  while (!parts) parts = try_update(view, series);
  view.close_files();
  return *std::move(parts);
}

std::optional<std::vector<NameCatalog::Part>> NameCatalog::try_update(AttemptView& view,
                                                                      Series series) {
  const auto ledger = view.ledger();
  std::vector<Part> parts;
  std::size_t still_there = 0;
  for (const LedgerEntry& entry : ledger->of(series)) {
    if (entry.state == SegmentState::expired) continue;
    parts.push_back({entry, false, std::nullopt});
    still_there += progress_.count(entry.locator.number);
  }
  if (still_there < progress_.size()) *this = {};

  for (Part& part : parts) {
    Progress& progress = progress_[part.entry.locator.number];
    const bool sealed = part.entry.state == SegmentState::sealed;
    if (sealed && !progress.sealed) {
      const auto index = NameIndex::open(view.folder(), part.entry);
      progress.sealed = index && add_index(*index);
      const std::size_t groups = index ? index->groups().size() : 0;
      const auto blocks = SummaryBlocks::of(series, part.entry.commit, groups);
      if (blocks && progress.sealed) progress.shift = blocks->shift;
    }
    part.shift = progress.shift;
    if (progress.sealed) continue;
    const auto [segment, fault] = view.open(part.entry);
    if (fault) continue;  // whoever reads its rows will meet it too
    if (!segment) return std::nullopt;
    add_rows(view, *segment, progress);
    progress.sealed = sealed;
    if (sealed) continue;
    part.entry.commit = segment->commit();
    part.open = true;
  }
  return parts;
}

bool NameCatalog::add_index(const NameIndex& index) {
  std::vector<NameGroup> unknown;
  for (const NameGroup& group : index.groups()) {
    const auto place = places_.find(name_key(group.name, group.mode, group.kind));
    if (place == places_.end()) {
      unknown.push_back(group);
    } else {
      entries_[place->second].steps.include(group.steps);
    }
  }
  std::ranges::sort(unknown, {}, &NameGroup::offset);  // which is the order of their first rows
  for (const NameGroup& group : unknown) {
    auto details = index.details(group);
    if (!details) return false;
    places_[name_key(group.name, group.mode, group.kind)] = entries_.size();
    entries_.push_back({std::move(details->name), std::move(details->mode), group.name, group.mode,
                        group.kind, group.steps});
  }
  return true;
}

void NameCatalog::add_rows(AttemptView& view, const Segment& segment, Progress& progress) {
  const auto add = [&](const Row& row, std::uint64_t) {
    if (row.has(Row::partial)) return;
    const Kind kind = kind_of(segment.series(), row);
    const auto [place, is_new] =
        places_.try_emplace(name_key(row.name, row.mode, kind), entries_.size());
    if (is_new) {
      entries_.push_back({std::string(segment.texts().text(row.name).value_or("")),
                          std::string(segment.texts().text(row.mode).value_or("")), row.name,
                          row.mode, kind});
    }
    entries_[place->second].steps.include(row.step);
  };
  bool early = false;
  segment.scan({}, add, [&](const Fault& fault) { early |= view.is_early(fault); }, progress.rows);
  if (!early) progress.rows = segment.commit().used.rows;
}

}  // namespace tensortap::detail
