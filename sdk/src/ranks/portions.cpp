#include "ranks/portions.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "history/findings.h"
#include "history/step_lookup.h"
#include "query/record_loading.h"
#include "query/step_values.h"
#include "tensortap/core/tensor_role.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

/// How many steps of a total are expanded at once, which bounds the memory.
constexpr std::size_t totals_at_once = 1024;

class PortionReader {
 public:
  PortionReader(AttemptView& view, const Selection& selection, Coverage& coverage,
                const std::function<void(std::span<const Portion>)>& visit)
      : view_(view),
        selection_(selection),
        name_(selection.name.value_or("")),
        coverage_(coverage),
        visit_(visit) {}

  void read(Reading reading) {
    std::vector<std::int64_t> measured;
    if (reading == Reading::statistics) {
      for_each_step(points_in(Series::stats), [&](std::span<const Point> points) {
        measured.push_back(points.front().step);
        for (const Point& point : points) {
          if (const Share* share = share_of(point, Kind::stats)) {
            add(name_, point.step, point.call(), *share, point.stats());
          }
        }
        finish_step();
      });
    }
    std::vector<Point> tensors;
    for (const Series series : series_of(Kind::tensor)) {
      std::ranges::copy_if(points_in(series), std::back_inserter(tensors), [&](const Point& point) {
        return !std::ranges::binary_search(measured, point.step);
      });
    }
    for_each_step(std::move(tensors), [&](auto points) { add_tensors(points, reading); });
    expand_totals();
    findings_.check();
  }

 private:
  std::vector<Point> points_in(Series series) {
    std::vector<Point> points;
    const unsigned words = series == Series::stats ? ~0U : 1U;
    PointSource{view_, series, selection_, words, findings_.faults_in(series)}.read(
        [&](auto batch) { points.insert(points.end(), batch.begin(), batch.end()); });
    if (!points.empty()) findings_.found_in(series);
    return points;
  }

  template <typename Visit>
  static void for_each_step(std::vector<Point> points, const Visit& visit) {
    if (!std::ranges::is_sorted(points, {}, &Point::step)) {
      std::ranges::stable_sort(points, {}, &Point::step);
    }
    std::vector<Point> visible;
    for (std::size_t i = 0; i < points.size(); ++i) {
      visible.push_back(points[i]);
      if (i + 1 < points.size() && points[i + 1].step == points[i].step) continue;
      drop_hidden(visible);
      visit(std::span<const Point>(visible));
      visible.clear();
    }
  }

  [[nodiscard]] Selection at(std::int64_t step) const {
    Selection narrowed = selection_;
    narrowed.steps = {step, step};
    return narrowed;
  }

  const Share& share_of(const Segment& segment, const Row& row) {
    const Share*& share = shares_[row.attributes];
    if (share == nullptr) {
      share = &coverage_.share(name_, segment.texts().text(row.attributes).value_or(""));
    }
    return *share;
  }

  /// An index has only the attributes' id, whose text one row then gives. Null if that row has
  /// just been removed.
  const Share* share_of(const Point& point, Kind kind) {
    const std::uint32_t id = point.attributes();
    if (const auto known = shares_.find(id); known != shares_.end()) return known->second;
    if (id == 0) return shares_[id] = &coverage_.share(name_, "");
    for (const FoundRow& found : find_records(view_, kind, at(point.step))) {
      if (found.row.call == point.call()) return &share_of(*found.segment, found.row);
    }
    return nullptr;
  }

  void add_tensors(std::span<const Point> points, Reading reading) {
    const auto is_number = [](const Point& point) { return point.has(Row::scalar); };
    if (reading == Reading::statistics && !std::ranges::all_of(points, is_number)) {
      for (const FoundRow& found : find_records(view_, Kind::tensor, at(points.front().step))) {
        if (const auto tensor = load_record(view_, found)) {
          add(name_, tensor->step, tensor->call, share_of(*found.segment, found.row),
              stats_of(*tensor));
        }
      }
      return finish_step();
    }
    for (const Point& point : points) {
      const Share* share = share_of(point, Kind::tensor);
      if (share == nullptr) continue;
      if (!is_number(point)) {
        const bool empty_shard =
            share->shard && TensorView{.shape = share->shard->shape}.element_count() == 1;
        add(name_, point.step, point.call(), *share, {.count = empty_shard ? 0U : 2U});
      } else if (!share->norm.empty() && name_ == share->norm + "/__all__") {
        listener_ = share->norm;
        totals_[point.step] = point.value();
      } else {
        add(name_, point.step, point.call(), *share, stats_of_number(point.value()));
      }
    }
    finish_step();
    if (totals_.size() == totals_at_once) expand_totals();
  }

  void expand_totals() {
    if (totals_.empty()) return;
    struct Norm {
      std::uint32_t name;
      std::uint32_t call;
      const Share* share;
      double value;
      bool replaces;
    };
    std::map<std::int64_t, std::vector<Norm>> norms;
    std::map<std::uint32_t, std::string> names;
    const auto keep = [&](const SegmentPtr& segment, const Row& row, std::uint64_t) {
      if (!row.has(Row::scalar) || !totals_.contains(row.step)) return;
      const Share& share = share_of(*segment, row);
      const std::string_view name = segment->texts().text(row.name).value_or("");
      if (share.norm != listener_ || name == name_) return;
      names.try_emplace(row.name, name);
      norms[row.step].push_back(
          {row.name, row.call, &share, row.slice().value, row.has(Row::replaces)});
    };
    const StepRange steps{totals_.begin()->first, totals_.rbegin()->first};
    view_.scan(Series::values, {.mode = selection_.mode, .steps = steps}, {.row = keep});

    for (const auto& [step, total] : std::exchange(totals_, {})) {
      std::set<std::pair<std::uint32_t, std::uint32_t>> replaced;
      long double squares = 0;
      for (const Norm& norm : std::views::reverse(norms[step])) {
        if (replaced.contains({norm.name, norm.call})) continue;
        if (norm.replaces) replaced.emplace(norm.name, norm.call);
        add(names[norm.name], step, norm.call, *norm.share, stats_of_number(norm.value));
        squares += static_cast<long double>(norm.value) * norm.value;
      }
      for (Portion& portion : portions_) portion.call = 0;  // the total has one
      const auto root = static_cast<double>(std::sqrt(squares));
      if (root < total * (1 - 1e-9) || (std::isnan(total) && !std::isnan(root))) {
        throw Error(fmt::format(
            "rank {} lacks some of the norms that make {} at step {}. `tensortap status` and "
            "`tensortap verify` say why. Name one rank to read its own total.",
            view_.id().rank, printable(name_), step));
      }
      finish_step();
    }
  }

  void add(std::string_view name, std::int64_t step, std::uint32_t call, const Share& share,
           const Stats& stats) {
    if (share.outside_mesh) return;
    portions_.push_back(
        {step, call, coverage_.claim(name, call, share), !share.norm.empty(), stats});
  }

  void finish_step() {
    if (!portions_.empty()) visit_(portions_);
    portions_.clear();
  }

  AttemptView& view_;
  const Selection& selection_;
  std::string_view name_;
  Coverage& coverage_;
  const std::function<void(std::span<const Portion>)>& visit_;
  Findings findings_;
  std::map<std::uint32_t, const Share*> shares_;  // by the attributes' id
  std::vector<Portion> portions_;                 // of the step in hand
  std::string listener_;
  std::map<std::int64_t, double> totals_;  // those still to be expanded, by step
};

}  // namespace

void read_portions(AttemptView& view, const Selection& selection, Reading reading,
                   Coverage& coverage, const std::function<void(std::span<const Portion>)>& visit) {
  PortionReader(view, selection, coverage, visit).read(reading);
}

}  // namespace tensortap::detail
