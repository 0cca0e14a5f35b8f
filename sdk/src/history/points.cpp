#include "history/points.h"

#include <algorithm>
#include <string>
#include <vector>

#include "tensortap/core/glob.h"
#include "tensortap/storage/id_map.h"

namespace tensortap::detail {
namespace {

class PointReader {
 public:
  PointReader(Series series, const Selection& selection, unsigned words,
              const std::function<void(const PointBatch&)>& visit,
              const std::function<bool(std::string_view)>& wants)
      : series_(series), selection_(selection), words_(words), visit_(visit), wants_(wants) {}

  void add_row(const SegmentPtr& segment, const Row& row) {
    constexpr std::size_t batch_size = 256;
    if (row.has(Row::partial) || verdicts_.get(row.name) == unwanted ||
        !judge(row.name, segment->texts().text(row.name).value_or(""))) {
      return;
    }
    if (segment != segment_ || row.name != name_ || row.mode != mode_ ||
        scanned_.size() == batch_size) {
      flush();
      if (segment != segment_) segment_ = segment;
      name_ = row.name;
      mode_ = row.mode;
    }
    scanned_.push_back(Point::of(row, series_));
  }

  /// All that can fail comes first, so that a scan in its place gives nothing twice.
  bool add_index(const NameIndex& index) {
    const auto all = selection_.name ? index.candidates(*selection_.name) : index.groups();
    std::vector<const NameGroup*> groups;
    for (const NameGroup& group : all) {
      if (!group.steps.meets(selection_.steps) || verdicts_.get(group.name) == unwanted) continue;
      if (selection_.wants_kind(series_, group.kind)) groups.push_back(&group);
    }
    std::ranges::sort(groups, {}, &NameGroup::offset);
    std::size_t count = 0;
    for (const NameGroup* group : groups) {
      auto details = index.details(*group);
      if (!details) return false;
      if (!judge(group->name, details->name)) continue;
      if (details->mode != selection_.mode.value_or(details->mode)) continue;
      if (count == indexed_.size()) indexed_.emplace_back();
      Indexed& indexed = indexed_[count++];
      if (!index.read(*group, *details, words_, indexed.points)) return false;
      narrow(*group, indexed.points);
      indexed.name = std::move(details->name);
      indexed.mode = std::move(details->mode);
      indexed.name_id = group->name;
    }
    flush();
    for (const Indexed& each : std::span(indexed_).first(count)) {
      if (!each.points.empty()) visit_({each.name, each.mode, each.name_id, each.points});
    }
    return true;
  }

  void flush() {
    if (scanned_.empty()) return;
    const SegmentTexts& texts = segment_->texts();
    visit_({texts.text(name_).value_or(""), texts.text(mode_).value_or(""), name_, scanned_});
    scanned_.clear();
  }

 private:
  enum Verdict : std::uint8_t { undecided, wanted, unwanted };
  struct Indexed {
    std::string name;
    std::string mode;
    std::uint32_t name_id = 0;
    std::vector<Point> points;
  };

  bool judge(std::uint32_t id, std::string_view name) {
    if (verdicts_.get(id) == undecided) {
      const bool matches =
          selection_.name ? name == *selection_.name : glob_match(selection_.pattern, name);
      verdicts_.set(id, matches && (!wants_ || wants_(name)) ? wanted : unwanted);
    }
    return verdicts_.get(id) == wanted;
  }

  void narrow(const NameGroup& group, std::vector<Point>& points) const {
    const StepRange& steps = selection_.steps;
    if (!selection_.call && steps.holds(group.steps.first) && steps.holds(group.steps.last)) return;
    std::erase_if(points, [&](const Point& point) {
      return !steps.holds(point.step) || point.call() != selection_.call.value_or(point.call());
    });
  }

  Series series_;
  const Selection& selection_;
  unsigned words_;
  const std::function<void(const PointBatch&)>& visit_;
  const std::function<bool(std::string_view)>& wants_;
  IdMap verdicts_;
  std::vector<Indexed> indexed_;  // kept for their memory
  // Rows in a run with one name and mode:
  SegmentPtr segment_;
  std::uint32_t name_ = 0;
  std::uint32_t mode_ = 0;
  std::vector<Point> scanned_;
};

}  // namespace

void read_points(AttemptView& view, Series series, const Selection& selection, unsigned words,
                 const std::function<void(const PointBatch&)>& visit, const FaultVisitor& on_fault,
                 const std::function<bool(std::string_view)>& wants) {
  PointReader reader(series, selection, words, visit, wants);
  ScanVisitors visitors{.row = [&](const SegmentPtr& segment, const Row& row,
                                   std::uint64_t) { reader.add_row(segment, row); },
                        .fault = on_fault};
  // An index gives all of a name's steps, and a scan finds a single one sooner.
  if (selection.steps.first != selection.steps.last) {
    visitors.index = [&](const LedgerEntry&, const NameIndex& index) {
      return reader.add_index(index);
    };
  }
  view.scan(series, selection, visitors);
  reader.flush();
}

}  // namespace tensortap::detail
