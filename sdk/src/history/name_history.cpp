#include "history/name_history.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "history/step_lookup.h"
#include "query/record_loading.h"
#include "query/slicing.h"
#include "ranks/total_norm.h"
#include "tensortap/core/stat_field.h"

namespace tensortap::detail {
namespace {

using CallPoints = std::span<const Point>;

std::string_view attributes_in(const FoundRow& found) {
  return found.segment->texts().text(found.row.attributes).value_or("");
}

/// The rows that stand for each step: those of the kind, or else its tensors.
std::vector<FoundRow> find_wanted(AttemptView& view, const NameHistory::RecordRequest& request,
                                  const Selection& selection, const StepSet& taken_over) {
  std::vector<FoundRow> rows = find_records(view, request.kind, selection);
  StepSet known;
  for (const FoundRow& found : rows) known.add({found.row.step, found.row.step});
  Selection rest = selection;
  rest.steps = known.rest_of(selection.steps);
  if (request.from_tensors && !rest.steps.empty()) {
    std::ranges::copy_if(find_records(view, Kind::tensor, rest), std::back_inserter(rows),
                         [&](const FoundRow& found) { return !known.holds(found.row.step); });
  }
  std::erase_if(rows, [&](const FoundRow& found) {
    return taken_over.holds(found.row.step) || (request.wants && !request.wants(found));
  });
  return rows;
}

}  // namespace

NameHistory::NameHistory(History& history, const Selection& selection,
                         std::optional<Incomplete> whole, const PointCache* cache)
    : run_(history.run()),
      selection_(selection),
      whole_(whole),
      cache_(cache),
      attempts_(history.attempts().begin(), history.attempts().end()) {
  for (const AttemptId id : attempts_)
    taken_over_.push_back(history.taken_over(id, name(), mode()));
}

NameHistory::NameHistory(History& history, const Selection& selection,
                         std::optional<Incomplete> whole, std::span<const Kind> kinds)
    : run_(history.run()),
      selection_(selection),
      whole_(whole),
      attempts_(history.latest([&](AttemptView& view) {
        return std::ranges::any_of(
            kinds, [&](Kind kind) { return find_latest(view, kind, selection).has_value(); });
      })),
      taken_over_(attempts_.size()) {}

template <typename Sum, typename Visit>
void NameHistory::for_each_attempt(Whole<Sum>& whole, const Visit& visit) const {
  for (std::size_t i = 0; i < attempts_.size(); ++i) {
    if (i == 0 || attempts_[i - 1].rank != attempts_[i].rank) whole.begin_rank(attempts_[i].rank);
    if (!taken_over_[i].rest_of(selection_.steps).empty()) visit(attempts_[i], taken_over_[i]);
  }
}

/// `reduce(calls, are_norms)`, where the second is a function, since it costs a look-up.
template <typename Value, typename Reduce>
StepValues<Value> NameHistory::by_step(Reading reading, const Reduce& reduce) {
  StepValues<Value> result;
  if (whole_) {
    std::vector<Point> points;
    for_each_whole_step(reading, [&](std::int64_t step, const PointCalls& calls) {
      points.clear();
      for (const auto& [call, sum] : calls) {
        if (reading.numbers && sum.has_several_numbers()) throw_different_data(name(), step);
        points.push_back(sum.point());
      }
      const std::optional<Value> value =
          reduce(points, [&] { return calls.front().second.is_norm(); });
      if (value) result.add(step, *value);
    });
    return result;
  }
  for (std::size_t i = 0; i < attempts_.size(); ++i) {
    AttemptPoints attempt(run_, attempts_[i], selection_, taken_over_[i], cache_);
    std::map<std::uint32_t, bool> norms;  // by the attributes' id
    const auto reduce_calls = [&](CallPoints calls) {
      return reduce(calls, [&] {
        const auto [norm, is_new] = norms.try_emplace(calls.front().attributes());
        const std::string* text = is_new ? attempt.attributes_of(calls.front()) : nullptr;
        if (text != nullptr) norm->second = !parse_share(name(), *text).norm.empty();
        return norm->second;
      });
    };
    result = unite(attempt.by_step<Value>(reading, reduce_calls), std::move(result));
    met_tensors_ = met_tensors_ || attempt.met_tensors();
  }
  return result;
}

StepValues<double> NameHistory::numbers() {
  return by_step<double>(Reading::of({}), [](CallPoints calls, const auto& are_norms) {
    return number_of_calls(calls, calls.size() > 1 && number_of(calls.front()) && are_norms());
  });
}

StepValues<Stats> NameHistory::stats() {
  return by_step<Stats>({}, [](CallPoints calls, const auto&) { return stats_of_calls(calls); });
}

StepValues<double> NameHistory::statistic(std::string_view stat) {
  const auto read = stat_field(stat).read;
  return by_step<double>(Reading::of(stat), [&](CallPoints calls, const auto&) {
    return read(stats_of_calls(calls));
  });
}

void NameHistory::for_each_whole_step(
    Reading reading, const std::function<void(std::int64_t, const PointCalls&)>& visit) {
  const auto finish = [&](Whole<PointSum>& whole, const auto& visit_step) {
    const std::string problem = whole.for_each_step(whole_.value_or(Incomplete::fails), visit_step);
    if (problem_.empty()) problem_ = problem;
  };
  if (is_total()) {
    for_each_window(std::array{Kind::tensor}, [&](const Selection& window) {
      Whole<PointSum> whole(run_, attempts_);
      for_each_attempt(whole, [&](AttemptId id, const StepSet& taken_over) {
        AttemptView view(run_, id);
        add_norms_of_totals(view, window, taken_over, whole);
      });
      finish(whole, [&](std::int64_t step, const PointCalls& calls) {
        PointCalls total(1, calls.front());
        for (const auto& [call, sum] : std::span(calls).subspan(1))
          total[0].second.add_norm(sum.point());
        visit(step, total);
      });
    });
    return;
  }

  reading.stats_words = ~0U;  // to compare replicas
  Whole<PointSum> whole(run_, attempts_);
  for_each_attempt(whole, [&](AttemptId id, const StepSet& taken_over) {
    AttemptPoints attempt(run_, id, selection_, taken_over, cache_);
    std::vector<Point> points;
    using Extent = std::array<std::size_t, 2>;
    const auto extents = attempt.by_step<Extent>(reading, [&](CallPoints calls) {
      points.insert(points.end(), calls.begin(), calls.end());
      return Extent{points.size() - calls.size(), calls.size()};
    });
    met_tensors_ = met_tensors_ || attempt.met_tensors();
    std::map<std::uint32_t, const Share*> shares;  // by the attributes' id
    for (const auto& [first, count] : extents.values) {
      for (Point point : std::span(points).subspan(first, count)) {
        const Share*& share = shares[point.attributes()];
        const std::string* text = share == nullptr ? attempt.attributes_of(point) : nullptr;
        if (text != nullptr) share = &whole.share(name(), *text);
        if (share == nullptr) continue;
        // A tensor that was not loaded, and is no number, is the empty shard of one.
        if (reading.numbers && !number_of(point) && share->shard &&
            TensorView{.shape = share->shard->shape}.element_count() == 1) {
          point = with_stats(point, {});
        }
        whole.add(name(), point.call(), *share, point);
      }
      whole.finish_step(points[first].step);
    }
  });
  finish(whole, visit);
}

bool NameHistory::is_total() {
  if (!name().ends_with("/__all__")) return false;
  for (const AttemptId id : attempts_) {
    std::optional<bool> total;
    const auto note = [&](const SegmentPtr& segment, const Row& row, std::uint64_t number) {
      if (!total)
        total = is_total_norm(name(), parse_share(name(), attributes_in({segment, row, number})));
    };
    AttemptView(run_, id).scan(
        Series::values, selection_,
        {.row = note, .skip = [&](const Commit&) { return total.has_value(); }});
    if (total) return *total;
  }
  return false;
}

void NameHistory::for_each_window(std::span<const Kind> kinds,
                                  const std::function<void(const Selection&)>& visit) const {
  if (selection_.steps.first == selection_.steps.last) return visit(selection_);
  StepSet steps;
  for (std::size_t i = 0; i < attempts_.size(); ++i) {
    for (const Kind kind : kinds) {
      Selection of_kind = selection_;
      of_kind.kind = kind;
      AttemptPoints(run_, attempts_[i], of_kind, taken_over_[i]).add_steps(steps);
    }
  }
  // The windows leave no step out, so that damage between the listed steps is met too.
  constexpr std::size_t steps_at_once = 256;
  const std::vector<std::int64_t> listed = steps.list();
  Selection window = selection_;
  for (std::size_t next = steps_at_once; next < listed.size(); next += steps_at_once) {
    window.steps.last = listed[next] - 1;
    visit(window);
    window.steps.first = listed[next];
  }
  window.steps.last = selection_.steps.last;
  visit(window);
}

void NameHistory::for_each_step(const RecordRequest& request,
                                const std::function<void(std::vector<Record>)>& visit) {
  const std::array kinds{request.kind, Kind::tensor};
  for_each_window(std::span(kinds).first(request.from_tensors ? 2 : 1),
                  [&](const Selection& window) { read_records(request, window, visit); });
}

void NameHistory::for_each_merged(const RecordRequest& request,
                                  const std::function<void(Record)>& visit) {
  for_each_step(request, [&](std::vector<Record> calls) {
    for (const Record& call : std::span(calls).subspan(1)) merge_records(calls.front(), call);
    visit(std::move(calls.front()));
  });
}

void NameHistory::read_records(const RecordRequest& request, const Selection& selection,
                               const std::function<void(std::vector<Record>)>& visit) {
  std::map<std::int64_t, std::vector<Record>> own;
  Whole<RecordSum> whole(run_, attempts_);
  for_each_attempt(whole, [&](AttemptId id, const StepSet& taken_over) {
    AttemptView view(run_, id);
    for (const FoundRow& found : find_wanted(view, request, selection, taken_over)) {
      std::optional<Record> record = load_record(view, found);
      if (!record) continue;
      if (!whole_) {
        own[record->step].push_back(reduce_record(*std::move(record), request.kind));
        continue;
      }
      const Share& share = whole.share(name(), record->attributes);
      if (!is_norm(*record, share))
        record = reduce_record(*std::move(record), request.kind, &share);
      whole.add(name(), found.row.call, share, *std::move(record));
      whole.finish_step(found.row.step);
    }
  });
  for (auto& [step, calls] : own) {
    std::ranges::stable_sort(calls, {}, &Record::call);
    visit(std::move(calls));
  }
  if (!whole_) return;

  const std::string problem = whole.for_each_step(*whole_, [&](std::int64_t step, auto& sums) {
    std::vector<Record> calls;
    for (auto& [call, sum] : sums) {
      Record record = sum.finish();
      if (record.kind == Kind::tensor &&
          is_total_norm(name(), parse_share(name(), record.attributes))) {
        NameHistory at_step = *this;
        at_step.selection_.steps = {step, step};
        for (const double total : at_step.numbers().values) set_number(record, total);
      }
      calls.push_back(reduce_record(std::move(record), request.kind));
    }
    visit(std::move(calls));
  });
  if (problem_.empty()) problem_ = problem;
}

std::optional<Record> NameHistory::latest(Kind kind, const BasicIndex& index) {
  std::optional<Record> record;
  Selection highest = selection_;
  const bool found = for_each_latest(kind, [&](AttemptView& view, const FoundRow& row) {
    highest.call = std::max(highest.call.value_or(0), row.row.call);
    if (!whole_) record = load_slice(view, row, index);
  });
  if (found && whole_) {
    read_records({.kind = kind}, highest, [&](std::vector<Record> calls) {
      record = slice_record(std::move(calls.back()), index);
    });
  }
  return record;
}

bool NameHistory::for_each_latest(Kind kind,
                                  const std::function<void(AttemptView&, const FoundRow&)>& visit) {
  bool any = false;
  for (const AttemptId id : attempts_) {
    AttemptView view(run_, id);
    if (const auto found = find_latest(view, kind, selection_)) {
      visit(view, *found);
      any = true;
    }
  }
  return any;
}

void ask_history(const RunView& run, std::string_view name, const Query& query,
                 std::span<const Kind> kinds, Incomplete incomplete,
                 const std::function<bool(NameHistory&)>& ask) {
  run.resolve(name, query, kinds, [&](std::vector<AttemptId> attempts, const Selection& selection) {
    History history(run.path(), std::move(attempts), selection);
    NameHistory records(history, selection,
                        query.rank == all_ranks ? std::optional(incomplete) : std::nullopt);
    return ask(records);
  });
}

void ask_step(const RunView& run, std::string_view name, std::int64_t step, const Query& query,
              std::span<const Kind> kinds, const std::function<bool(NameHistory&)>& ask) {
  run.resolve(name, query, kinds, [&](std::vector<AttemptId> attempts, Selection selection) {
    selection.steps = {step, step};
    History history(run.path(), std::move(attempts), selection);
    NameHistory records(history, selection,
                        query.rank == all_ranks ? std::optional(Incomplete::fails) : std::nullopt,
                        kinds);
    return ask(records);
  });
}

}  // namespace tensortap::detail
