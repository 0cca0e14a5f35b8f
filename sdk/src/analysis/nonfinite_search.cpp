#include "analysis/nonfinite_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "query/record_loading.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t most_gradient_steps = 65536;

bool is_float(DType dtype) noexcept { return dtype >= DType::float16; }

bool is_shaped_like_scores(const std::vector<std::int64_t>& shape) noexcept {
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

NonfiniteSearch::NonfiniteSearch(const Reader& reader, Query query, DamageVisitor on_damage)
    : reader_(reader),
      query_(std::move(query)),
      on_damage_(std::move(on_damage)),
      history_(reader_, query_, on_damage_,
               [this](const ScannedRecord& record, Track& track) { see_row(record, track); }) {
  Query tensors = query_;
  tensors.kind = Kind::tensor;
  scan(
      reader_, "*", tensors, [this](const ScannedRecord& record) { see_tensor(record); },
      on_damage_);
}

NonfiniteSearch::Course& NonfiniteSearch::course_of(const ScannedRecord& record) {
  return courses_[{record.attempt, std::string(record.mode)}];
}

void NonfiniteSearch::see_row(const ScannedRecord& record, Track& track) {
  Course& course = course_of(record);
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

void NonfiniteSearch::see_tensor(const ScannedRecord& record) {
  if (record.value || !is_float(record.dtype)) return;
  Track* track = history_.find(record);
  if (track == nullptr || track->with_stats.surely_has(record.step)) return;
  const Course& course = course_of(record);
  if (is_gradient(track->family) &&
      (course.scaler.excuses(record.step) || course.gradients.contains(record.step))) {
    return;
  }
  const Sighting* known = track->is_redone(record.step)
                              ? (course.redone ? &*course.redone : nullptr)
                              : course.earliest();
  if (known != nullptr && record.step >= known->step) return;
  try {
    if (const auto tensor = record.load()) judge(record, *track, stats_of(*tensor));
  } catch (const DamageError& error) {
    on_damage_(error);
  }
}

void NonfiniteSearch::judge(const ScannedRecord& record, Track& track, const Stats& stats) {
  if (!track.began_infinite) track.began_infinite = has_nonfinite(stats);
  const Finiteness finiteness = finiteness_of(record.name, track.family, stats);
  const bool broken = finiteness == Finiteness::broken;
  if (!broken && (finiteness != Finiteness::maybe_mask || *track.began_infinite)) return;

  Course& course = course_of(record);
  const auto sighting = [&] { return Sighting{std::string(record.name), record.step, record.seq}; };
  const auto keep_first = [&](std::optional<Sighting>& first) {
    if (!first || std::tie(record.step, record.seq) < std::tie(first->step, first->seq)) {
      first = sighting();
    }
  };
  if (track.is_redone(record.step)) {
    if (broken && !is_gradient(track.family)) keep_first(course.redone);
  } else if (!is_gradient(track.family)) {
    const bool mild = !broken || (track.family == Family::other && stats.count == 1);
    keep_first(mild ? course.mild : course.grave);
  } else if (!course.gradients.contains(record.step)) {
    course.gradients.emplace(record.step, sighting());
    if (course.gradients.size() > most_gradient_steps) {
      course.gradients.erase(std::prev(course.gradients.end()));
    }
  }
}

bool NonfiniteSearch::is_culprit(const Entry& entry) const {
  const Track* track = history_.find(entry.name, entry.mode, entry.attempt);
  if (!entry.stats || (track != nullptr && track->is_redone(entry.step))) return false;
  const Finiteness finiteness = finiteness_of(entry.name, entry.family, *entry.stats);
  if (finiteness != Finiteness::maybe_mask) return finiteness == Finiteness::broken;
  if (track != nullptr && track->first_step < entry.step) {
    return !track->began_infinite.value_or(false);
  }
  // With no history to go by, only the shape tells masked scores from a logarithm of zero.
  return entry.family == Family::act && !is_shaped_like_scores(entry.shape);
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

  Failure failure{.entries = read_step(reader_, where, first->step, on_damage_), .mild = mild};
  const bool routine = mild || its_course->scaler.excuses(first->step);
  for (; failure.first < failure.entries.size(); ++failure.first) {
    Entry& entry = failure.entries[failure.first];
    if (!is_float(entry.dtype) || (routine && is_gradient(entry.family))) continue;
    const bool aside = !mild && entry.family == Family::other && entry.number && its_course->mild &&
                       its_course->mild->name == entry.name && its_course->mild->step < entry.step;
    entry.measure(reader_, on_damage_);
    if (!aside && is_culprit(entry)) return failure;
  }
  return std::nullopt;  // it has just expired
}

std::optional<Failure> NonfiniteSearch::failure() const {
  auto grave = examine(false);
  return grave ? std::move(grave) : examine(true);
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
