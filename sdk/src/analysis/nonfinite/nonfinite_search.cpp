#include "analysis/nonfinite/nonfinite_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "query/record_loading.h"
#include "tensortap/core/reducer.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t most_gradient_steps = 65536;

bool is_shaped_like_scores(std::span<const std::int64_t> shape) noexcept {
  return shape.size() >= 2 && shape.back() == shape[shape.size() - 2];
}

}  // namespace

const NonfiniteSearch::Sighting* NonfiniteSearch::Course::first_real_gradient() const {
  for (auto at = gradients.begin(); at != gradients.end();) {
    const Sighting& first = at->second;
    if (scaler.exists() || !has_float16) {
      if (!scaler.excuses(first.step)) return &first;
      ++at;
      continue;
    }
    // A scaler that was not attached shows as an overflow that ends, and has spoiled nothing.
    std::int64_t last = first.step;
    for (++at; at != gradients.end() && at->first - 1 == last; ++at) last = at->first;
    const bool spoiled = grave && (grave->step <= last || grave->step - 1 == last);
    if (spoiled || last == last_gradient_step || last - first.step >= longest_unseen_overflow) {
      return &first;
    }
  }
  return nullptr;
}

const NonfiniteSearch::Sighting* NonfiniteSearch::Course::earliest() const {
  const Sighting* gradient = first_real_gradient();
  return grave && (gradient == nullptr || grave->step <= gradient->step) ? &*grave : gradient;
}

NonfiniteSearch::NonfiniteSearch(StepReader& steps, History& history, Query query,
                                 const RankSurvey::Visitor& visit)
    : steps_(steps),
      history_(history),
      query_(std::move(query)),
      survey_(history, query_, steps.on_damage(), [&](const ScannedRecord& record, Track& track) {
        see_row(record, track);
        visit(record, track);
      }) {
  std::vector<Kind> kinds{Kind::tensor};
  for (const Reducer* reducer : reducers()) {
    if (has_summaries_ && is_summary(reducer->kind)) kinds.push_back(reducer->kind);
  }
  for (const Kind kind : kinds) {
    Query of_kind = query_;
    of_kind.kind = kind;
    scan(
        history, "*", of_kind, [this](const ScannedRecord& record) { see_payload(record); },
        steps.on_damage());
  }
}

NonfiniteSearch::Course& NonfiniteSearch::course_of(const ScannedRecord& record) {
  return courses_[{record.attempt, std::string(record.mode)}];
}

void NonfiniteSearch::see_row(const ScannedRecord& record, Track& track) {
  Course& course = course_of(record);
  has_summaries_ = has_summaries_ || is_summary(record.kind);
  course.has_float16 = course.has_float16 || record.dtype == DType::float16;
  if (is_gradient(track.family)) {
    course.last_gradient_step =
        std::max(record.step, course.last_gradient_step.value_or(record.step));
  }
  if (track.family == Family::scaler) {
    course.scaler.hear(record);
  } else if (record.stats || record.value) {
    judge(record, track, record.stats ? *record.stats : stats_of_number(*record.value));
  }
}

void NonfiniteSearch::see_payload(const ScannedRecord& record) {
  if (record.value || !is_float(record.dtype)) return;
  Track* track = survey_.find(record);
  if (track == nullptr || track->with_stats.surely_has(record.step)) return;
  const Course& course = course_of(record);
  if (is_gradient(track->family) &&
      (course.scaler.excuses(record.step) || course.gradients.contains(record.step))) {
    return;
  }
  const Sighting* known =
      record.superseded ? (course.redone ? &*course.redone : nullptr) : course.earliest();
  if (known != nullptr && record.step >= known->step) return;
  if (track->family == Family::other && course.mild && record.step >= course.mild->step) return;
  try {
    const std::optional<Record> loaded = record.load();
    if (loaded && loaded->summary) judge(record, *track, overall_stats(*loaded->summary));
    if (loaded && loaded->kind == Kind::tensor) judge(record, *track, stats_of(*loaded));
  } catch (const DamageError& error) {
    steps_.on_damage()(error);
  }
}

void NonfiniteSearch::judge(const ScannedRecord& record, Track& track, const Stats& stats) {
  track.masks.note(stats);
  const Finiteness finiteness = finiteness_of(record.name, track.family, stats);
  if (track.masks.excuses(finiteness)) return;
  const bool broken = finiteness == Finiteness::broken;

  Course& course = course_of(record);
  const auto sighting = [&] { return Sighting{std::string(record.name), record.step, record.seq}; };
  const auto keep_first = [&](std::optional<Sighting>& first) {
    if (!first || std::tie(record.step, record.seq) < std::tie(first->step, first->seq)) {
      first = sighting();
    }
  };
  if (record.superseded) {
    if (broken && !is_gradient(track.family)) keep_first(course.redone);
  } else if (!is_gradient(track.family)) {
    // Code may discard an operator's value, as `torch.where` does.
    const bool mild = !broken || track.family == Family::other || track.family == Family::op;
    keep_first(mild ? course.mild : course.grave);
  } else if (!course.gradients.contains(record.step)) {
    course.gradients.emplace(record.step, sighting());
    if (course.gradients.size() > most_gradient_steps) {
      course.gradients.erase(std::prev(course.gradients.end()));
    }
  }
}

bool NonfiniteSearch::is_culprit(const StepTensor& tensor) const {
  const Track* track = survey_.find(tensor.name, tensor.mode, tensor.attempt);
  if (!tensor.stats || tensor.superseded) return false;
  const Finiteness finiteness = finiteness_of(tensor.name, tensor.family, *tensor.stats);
  if (finiteness == Finiteness::broken || (track != nullptr && track->first_step < tensor.step)) {
    return track == nullptr || !track->masks.excuses(finiteness);
  }
  // With no history to go by, only the shape tells masked scores from a logarithm of zero.
  return finiteness == Finiteness::maybe_mask && tensor.family == Family::act &&
         !is_shaped_like_scores(tensor.shape);
}

std::optional<Failure> NonfiniteSearch::examine(bool mild) const {
  // Modes may count their steps apart, so only `seq` orders them.
  const Sighting* first = nullptr;
  const Course* its_course = nullptr;
  Query where{.rank = query_.rank};
  for (const auto& [key, course] : courses_) {
    const Sighting* own = mild ? (course.mild ? &*course.mild : nullptr) : course.earliest();
    if (own == nullptr) continue;
    if (first != nullptr && (key.first != where.attempt || own->seq > first->seq)) continue;
    first = own;
    its_course = &course;
    std::tie(where.attempt, where.mode) = key;
  }
  if (first == nullptr) return std::nullopt;

  Failure failure{.tensors = steps_.read(history_, where, first->step), .mild = mild};
  const bool routine = mild || its_course->scaler.excuses(first->step);
  for (; failure.first < failure.tensors.size(); ++failure.first) {
    StepTensor& tensor = failure.tensors[failure.first];
    if (!is_float(tensor.dtype) || (routine && is_gradient(tensor.family))) continue;
    const bool aside = !mild && its_course->mild && its_course->mild->name == tensor.name &&
                       its_course->mild->step < tensor.step;
    tensor.measure(steps_.reader(), steps_.on_damage());
    if (!aside && is_culprit(tensor)) return failure;
  }
  return std::nullopt;  // it has just expired
}

std::optional<Failure> NonfiniteSearch::failure() const {
  auto grave = examine(false);
  return grave ? std::move(grave) : examine(true);
}

bool NonfiniteSearch::has_redone_failure() const {
  return std::ranges::any_of(courses_,
                             [](const auto& each) { return each.second.redone.has_value(); });
}

std::vector<std::string> NonfiniteSearch::remarks(const std::optional<Failure>& failure) const {
  std::vector<std::string> remarks;
  for (const auto& [key, course] : courses_) {
    if (course.redone) {
      remarks.push_back(fmt::format(
          "Attempt {0} went non-finite by step {1}, and a later attempt has gone back on that. To "
          "look at it, choose that attempt (--attempt {0}).",
          key.first, course.redone->step));
    }
    if (failure && !failure->mild && course.mild && course.mild->step < failure->culprit().step) {
      remarks.push_back(fmt::format("{} was non-finite as early as step {}, with no visible harm.",
                                    course.mild->name, course.mild->step));
    }
    std::uint64_t routine = 0;
    for (const ScalerRecord::Streak& streak : course.scaler.streaks()) {
      if (streak.hopeless) {
        remarks.push_back(fmt::format(
            "The GradScaler skipped {} updates in a row from step {}, even with its scale down to "
            "1, so this is not its routine overflow.",
            streak.skips, streak.first));
        routine = 0;
        break;
      }
      routine += streak.skips;
    }
    if (routine > 0) {
      remarks.push_back(fmt::format(
          "The GradScaler skipped {} of the updates, the last at step {}. That is its routine, so "
          "those gradients do not count.",
          routine, course.scaler.streaks().back().last));
    }
  }
  return remarks;
}

}  // namespace tensortap::detail
