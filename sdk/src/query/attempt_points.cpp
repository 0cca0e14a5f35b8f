#include "query/attempt_points.h"

#include <algorithm>

#include "history/points.h"
#include "history/step_lookup.h"
#include "query/record_loading.h"

namespace tensortap::detail {
namespace {

constexpr unsigned word(std::size_t offset) { return 1U << (offset / sizeof(std::uint64_t)); }

}  // namespace

Reading Reading::of(std::string_view stat) {
  constexpr unsigned counts = word(offsetof(Stats, count)) | word(offsetof(Stats, nan)) |
                              word(offsetof(Stats, posinf)) | word(offsetof(Stats, neginf));
  constexpr unsigned extremes = word(offsetof(Stats, min)) | word(offsetof(Stats, max));
  constexpr unsigned moments = word(offsetof(Stats, mean)) | word(offsetof(Stats, std));
  if (stat.empty()) return {true, counts | extremes};
  if (stat == "zero") return {false, counts | word(offsetof(Stats, zero))};
  if (stat == "min" || stat == "max" || stat == "absmax") return {false, counts | extremes};
  if (stat == "count" || stat == "nan" || stat == "posinf" || stat == "neginf") {
    return {false, counts};
  }
  // Merging scales the moments by the extremes, and keeps the mean between them.
  return {false, counts | extremes | moments};
}

AttemptPoints::AttemptPoints(const std::filesystem::path& run, AttemptId id,
                             const Selection& selection, const StepSet& taken_over,
                             const PointCache* cache)
    : run_(run), id_(id), selection_(selection), taken_over_(taken_over), cache_(cache) {
  selection_.steps = taken_over.rest_of(selection.steps);
}

const std::string* AttemptPoints::attributes_of(const Point& point) {
  const std::uint32_t id = point.attributes();
  if (!attributes_.contains(id)) {
    // An index has only the id, whose text a row then gives.
    Selection selection = selection_;
    selection.steps = {point.step, point.step};
    const auto note = [&](const SegmentPtr& segment, const Row& row, std::uint64_t) {
      attributes_.try_emplace(Point::of(row, segment->series()).attributes(),
                              segment->texts().text(row.attributes).value_or(""));
    };
    for (const Series series : {Series::values, Series::stats, Series::tensors, Series::window}) {
      if (!attributes_.contains(id)) view().scan(series, selection, {.row = note});
    }
  }
  const auto found = attributes_.find(id);
  return found == attributes_.end() ? nullptr : &found->second;
}

void AttemptPoints::add_steps(StepSet& steps) {
  const auto add = [&](std::int64_t step) {
    if (!taken_over_.holds(step)) steps.add({step, step});
  };
  const auto add_all = [&](Points points) {
    for (const Point& point : points) add(point.step);
  };
  const auto add_damaged = [&](const Fault& fault) {
    if (fault.name) add(fault.steps.first);
  };
  for (const Series series : series_of(selection_.kind)) read(series, 0, add_all, add_damaged);
}

std::vector<Point> AttemptPoints::without_loading(Points points) {
  std::vector<Point> converted;
  for (const Point& point : points) {
    met_tensors_ = met_tensors_ || !is_scalar(point);
    converted.push_back(is_scalar(point) ? point : with_stats(point, {.count = 2}));
  }
  return converted;
}

std::vector<Point> AttemptPoints::look_up(std::int64_t step, Reading reading) {
  Selection selection = selection_;
  selection.steps = {step, step};
  std::vector<Point> points;
  for (const FoundRow& found : find_records(view(), Kind::tensor, selection)) {
    const Point point = Point::of(found.row, found.segment->series());
    if (reading.numbers || is_scalar(point)) {
      points.push_back(point);
    } else if (const auto tensor = load_record(view(), found)) {
      points.push_back(with_stats(point, stats_of(*tensor)));
    }
  }
  return reading.numbers ? without_loading(points) : points;
}

void AttemptPoints::read(Series series, unsigned words, const std::function<void(Points)>& visit,
                         const FaultVisitor& on_fault) {
  if (selection_.steps.empty()) return;
  const auto visit_here = [&](Points points) {
    log_.found_in(series);
    visit(points);
  };
  if (const PointsByName* points = cached(series)) {
    const auto found = points->find(selection_.name.value_or(""));
    if (found != points->end()) visit_here(found->second);
    return;
  }
  read_points(
      view(), series, selection_, words, [&](const PointBatch& batch) { visit_here(batch.points); },
      on_fault);
}

const PointsByName* AttemptPoints::cached(Series series) const {
  if (cache_ == nullptr) return nullptr;
  const auto found = cache_->find({id_, series});
  return found == cache_->end() ? nullptr : &found->second;
}

std::size_t AttemptPoints::likely_steps(Series series) {
  if (const PointsByName* points = cached(series)) {
    const auto found = points->find(selection_.name.value_or(""));
    return found == points->end() ? 0 : found->second.size();
  }
  if (selection_.steps.first >= selection_.steps.last) return 1;
  constexpr std::uint64_t most = std::uint64_t{1} << 22U;
  constexpr std::uint64_t spare = 4096;
  std::uint64_t total = spare;
  const auto ledger = view().ledger();
  for (const LedgerEntry& entry : ledger->of(series)) {
    const StepRange steps = entry.commit.steps.within(selection_.steps);
    if (entry.state != SegmentState::sealed || steps.empty()) continue;
    const auto span =
        static_cast<std::uint64_t>(steps.last) - static_cast<std::uint64_t>(steps.first);
    total += std::min(span, entry.commit.used.rows) + 1;
  }
  return std::min(total + (total / 4), most);
}

bool AttemptPoints::covers(std::span<const std::int64_t> steps, StepRange range) const {
  range = range.within(selection_.steps);
  const auto first = std::ranges::lower_bound(steps, range.first);
  if (first == steps.end() || *first != range.first) return false;
  if (range.last == StepRange{}.last) range.last = steps.back();
  const auto count = std::ranges::upper_bound(steps, range.last) - first;
  return static_cast<std::uint64_t>(count - 1) ==
         static_cast<std::uint64_t>(range.last) - static_cast<std::uint64_t>(range.first);
}

AttemptView& AttemptPoints::view() { return view_ ? *view_ : view_.emplace(run_, id_); }

}  // namespace tensortap::detail
