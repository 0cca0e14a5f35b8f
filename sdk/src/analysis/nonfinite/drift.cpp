#include "analysis/nonfinite/drift.h"

#include <algorithm>
#include <map>
#include <string>

namespace tensortap::detail {
namespace {

constexpr std::uint64_t steps_back = 200;
constexpr double least_growth = 5;
constexpr std::size_t most_of_a_family = 2;
constexpr std::size_t most_shown = 6;

/// The two ends of one name's curve.
struct Ends {
  struct End {
    std::int64_t step = 0;
    std::optional<double> size;
  };
  End first;
  End last;
};

void widen_to(Ends& ends, std::int64_t step, std::optional<double> size) {
  if (step < ends.first.step) ends.first = {step, size};
  if (step > ends.last.step) ends.last = {step, size};
  for (Ends::End* end : {&ends.first, &ends.last}) {
    if (end->step == step) end->size = std::max(end->size, size);
  }
}

double growth(const Diagnosis::Drift& drift) { return drift.to_size / drift.from_size; }

}  // namespace

std::vector<Diagnosis::Drift> find_drift(const Reader& reader, const StepTensor& culprit,
                                         const DamageVisitor& on_damage) {
  const Query query{.mode = std::string(culprit.mode),
                    .rank = culprit.rank,
                    .attempt = culprit.attempt,
                    .start = steps_before(culprit.step, steps_back),
                    .stop = culprit.step};
  std::map<std::string, Ends, std::less<>> curves;
  const auto note = [&](const ScannedRecord& record) {
    if (record.kind > Kind::stats || !is_float(record.dtype)) return;
    const auto stats = record.value ? stats_of_number(*record.value) : record.stats;
    if (stats && (has_nonfinite(*stats) || stats->count == 0)) return;
    auto curve = curves.find(record.name);
    if (curve == curves.end()) {
      curve = curves.emplace(record.name, Ends{{record.step, {}}, {record.step, {}}}).first;
    }
    widen_to(curve->second, record.step, stats ? std::optional(stats->absmax()) : std::nullopt);
  };
  scan(reader, "*", query, note, on_damage);

  const auto size_at = [&](const std::string& name, const Ends::End& end) {
    try {
      return end.size ? *end.size : reader.stats(name, end.step, query).value_or(Stats()).absmax();
    } catch (const DamageError& error) {
      on_damage(error);
      return 0.0;
    }
  };
  std::vector<Diagnosis::Drift> drifts;
  for (const auto& [name, ends] : curves) {
    const Family family = role_of(name).family;
    // Counters, clocks and an optimizer's averages grow in any run.
    const bool grows_anyway = family == Family::optim || family == Family::scaler ||
                              family == Family::learning_rate ||
                              (family == Family::other && name != culprit.name);
    if (grows_anyway || ends.first.step == ends.last.step) continue;
    const Diagnosis::Drift drift{name, ends.first.step, ends.last.step, size_at(name, ends.first),
                                 size_at(name, ends.last)};
    // What is still tiny is noise, or has only begun to learn.
    if (drift.from_size > 0 && drift.to_size >= 1 && growth(drift) >= least_growth)
      drifts.push_back(drift);
  }

  std::ranges::stable_sort(drifts, std::greater(), growth);
  std::vector<Diagnosis::Drift> chosen;
  for (std::size_t place = 0; place < most_of_a_family; ++place) {
    std::map<Family, std::size_t> passed;
    for (const Diagnosis::Drift& drift : drifts) {
      if (passed[role_of(drift.name).family]++ == place && chosen.size() < most_shown) {
        chosen.push_back(drift);
      }
    }
  }
  return chosen;
}

}  // namespace tensortap::detail
