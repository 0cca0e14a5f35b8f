#include "retention/survivors.h"

#include <algorithm>
#include <cmath>

#include "tensortap/core/reducer.h"
#include "tensortap/storage/extremes.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t steps_per_bucket = 16;

}  // namespace

void Survivors::Step::include(const Step& other) {
  low = std::fmin(low, other.low);
  high = std::fmax(high, other.high);
  marks |= other.marks;
  keep = keep || other.keep;
}

Survivors::Step Survivors::measure_histogram(std::span<const std::byte> payload) {
  bins_.clear();
  bins_.add_encoded(payload);
  const Histogram histogram = bins_.histogram();
  Step step{.marks = marks_of(Stats{
                .nan = histogram.nan, .posinf = histogram.posinf, .neginf = histogram.neginf})};
  if (!histogram.edges.empty()) step.include({0, histogram.edges.front(), histogram.edges.back()});
  return step;
}

Survivors::Step Survivors::measure_summary(Kind kind, std::span<const std::byte> payload) {
  Step step;
  if (find_reducer(kind) == nullptr) return step;
  const SummaryRange range = range_of(decode_summary(kind, payload));
  step.include({0, range.low, range.high, range.nonfinite ? nan_mark : std::uint8_t{}});
  return step;
}

void Survivors::add(const Segment& segment, const Row& row, std::uint64_t number) {
  const Kind kind = kind_of(segment.series(), row);
  const Key key{row.name, row.mode, kind};
  if (kind == Kind::stats) {
    const Stats stats = row.stats();
    Step step{.step = row.step};
    step.include({0, stats.min, stats.max, marks_of(stats)});
    steps_[key].push_back(step);
    return;
  }
  const Slice slice = row.slice();
  const auto parts = unfinished_.try_emplace(row.seq, Parts{key, row.step}).first;
  std::vector<std::byte>& bytes = parts->second.bytes;
  if (bytes.size() != slice.start) return;  // it began in an earlier segment
  bytes.resize(slice.start + slice.length);
  if (!segment.read_slice(row, std::span(bytes).subspan(slice.start))) {
    segment.fault_at(row, number, "its bytes fail their checksum").raise();
  }
  if (row.has(Row::partial)) return;
  Step step = kind == Kind::histogram ? measure_histogram(bytes) : measure_summary(kind, bytes);
  step.step = row.step;
  steps_[key].push_back(step);
  unfinished_.erase(parts);
}

void Survivors::merge_calls(std::vector<Step>& steps) {
  std::ranges::sort(steps, {}, &Step::step);
  std::size_t count = 0;
  for (const Step& step : steps) {
    if (count > 0 && steps[count - 1].step == step.step) {
      steps[count - 1].include(step);
    } else {
      steps[count++] = step;
    }
  }
  steps.resize(count);
}

void Survivors::mark(std::span<Step> steps) {
  // The first and the last may have more calls in a neighbouring segment.
  steps.back().keep = true;
  for (std::size_t first = 0; first < steps.size(); first += steps_per_bucket) {
    const auto bucket = steps.subspan(first, std::min(steps_per_bucket, steps.size() - first));
    bucket.front().keep = true;
    std::ranges::min_element(bucket, {}, &Step::low)->keep = true;
    std::ranges::max_element(bucket, {}, &Step::high)->keep = true;
    for (const std::uint8_t mark : {nan_mark, infinity_mark}) {
      const auto found =
          std::ranges::find_if(bucket, [&](const Step& step) { return (step.marks & mark) != 0; });
      if (found != bucket.end()) found->keep = true;
    }
  }
  std::size_t onset = steps.size();
  while (onset > 0 && steps[onset - 1].marks != 0) --onset;
  if (onset > 0 && onset < steps.size()) steps[onset - 1].keep = steps[onset].keep = true;
}

void Survivors::choose() {
  // A record with a part in another segment stays, or what is left of it would look damaged.
  for (const auto& [seq, parts] : unfinished_) {
    steps_[parts.key].push_back({.step = parts.step, .keep = true});
  }
  std::map<std::uint32_t, StepRange> not_finite;  // by mode
  for (auto& [key, steps] : steps_) {
    merge_calls(steps);
    mark(steps);
    const auto first = std::ranges::find_if(steps, [](const Step& s) { return s.marks != 0; });
    StepRange& range = not_finite.try_emplace(std::get<1>(key), StepRange::none()).first->second;
    if (first != steps.end()) range.include(first->step);
  }
  for (auto& [key, steps] : steps_) {
    const std::int64_t first = not_finite.at(std::get<1>(key)).first;
    std::erase_if(steps, [&](const Step& step) { return !step.keep && step.step != first; });
    steps.shrink_to_fit();
  }
}

bool Survivors::has(Series series, const Row& row) const {
  return std::ranges::binary_search(steps_.at({row.name, row.mode, kind_of(series, row)}), row.step,
                                    {}, &Step::step);
}

}  // namespace tensortap::detail
