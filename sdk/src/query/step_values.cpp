#include "query/step_values.h"

#include <map>

namespace tensortap::detail {

void PointSource::read(const std::function<void(std::span<const Point>)>& visit) const {
  constexpr std::size_t batch_size = 256;
  std::vector<Point> scanned;
  std::vector<Point> indexed;
  const auto flush = [&] {
    if (!scanned.empty()) visit(scanned);
    scanned.clear();
  };
  const auto from_row = [&](const SegmentPtr&, const Row& row, std::uint64_t) {
    if (!row.has(Row::partial)) scanned.push_back(Point::of(row, series));
    if (scanned.size() == batch_size) flush();
  };
  const auto from_index = [&](const LedgerEntry&, const NameIndex& index) {
    for (const NameGroup& group : index.candidates(selection.name.value_or(""))) {
      if (!group.steps.meets(selection.steps)) continue;
      const auto details = index.details(group);
      if (!details) return false;
      if (details->name != selection.name || details->mode != selection.mode) continue;
      if (!index.read(group, *details, words, indexed)) return false;
      if (selection.call || !selection.steps.holds(group.steps.first) ||
          !selection.steps.holds(group.steps.last)) {
        std::erase_if(indexed, [&](const Point& point) {
          return !selection.steps.holds(point.step) ||
                 point.call() != selection.call.value_or(point.call());
        });
      }
      flush();
      if (!indexed.empty()) visit(indexed);
      break;
    }
    return true;
  };
  view.scan(series, selection, {.row = from_row, .fault = on_fault, .index = from_index});
  flush();
}

std::size_t PointSource::likely_steps() const {
  constexpr std::uint64_t most = std::uint64_t{1} << 22U;
  constexpr std::uint64_t spare = 4096;
  std::uint64_t total = spare;
  const auto ledger = view.ledger();
  for (const LedgerEntry& entry : ledger->of(series)) {
    const StepRange steps = entry.commit.steps.within(selection.steps);
    if (entry.state != SegmentState::sealed || steps.empty()) continue;
    const auto span =
        static_cast<std::uint64_t>(steps.last) - static_cast<std::uint64_t>(steps.first);
    total += std::min(span, entry.commit.used.rows) + 1;
  }
  return std::min(total + (total / 4), most);
}

void drop_hidden(std::vector<Point>& points) {
  if (points.size() < 2) return;
  std::map<std::uint32_t, std::size_t> visible_from;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (points[i].has(Row::replaces)) visible_from[points[i].call()] = i;
  }
  if (visible_from.empty()) return;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (i >= visible_from[points[i].call()]) points[kept++] = points[i];
  }
  points.resize(kept);
}

}  // namespace tensortap::detail
