#include "analysis/step_entries.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "query/record_loading.h"
#include "tensortap/core/call_record.h"

namespace tensortap::detail {
namespace {

Entry entry_of(const ScannedRecord& record) {
  const Family family = role_of(record.name).family;
  return {.name = std::string(record.name),
          .mode = std::string(record.mode),
          .step = record.step,
          .call = record.call,
          .rank = record.rank,
          .attempt = record.attempt,
          .seq = record.seq,
          .family = family,
          .dtype = record.dtype,
          .shape = {record.shape.begin(), record.shape.end()},
          .whole = record.kind == Kind::tensor,
          .attributes = std::string(family == Family::param ? record.attributes : ""),
          .stats = record.value ? stats_of_number(*record.value) : record.stats,
          .number = record.value};
}

/// Makes one entry of a tensor and its statistics.
void merge_kinds(StepEntries& entries) {
  const auto identity = [](const Entry& entry) {
    return std::tie(entry.name, entry.mode, entry.attempt, entry.call);
  };
  std::ranges::sort(entries, {}, identity);
  StepEntries merged;
  for (Entry& entry : entries) {
    if (merged.empty() || identity(merged.back()) != identity(entry)) {
      merged.push_back(std::move(entry));
      continue;
    }
    Entry& both = merged.back();
    both.seq = std::min(both.seq, entry.seq);
    both.whole = both.whole || entry.whole;
    if (!both.stats) both.stats = entry.stats;
    if (!both.number) both.number = entry.number;
  }
  entries = std::move(merged);
}

/// `so_far` is how far the step had got when the record was taken.
Stage stage_of(Family family, Stage so_far) noexcept {
  switch (family) {
    case Family::param:
    case Family::optim:
      return Stage::state;
    case Family::input:
    case Family::act:
      return Stage::forward;
    case Family::loss:
      return so_far == Stage::forward ? so_far : Stage::loss;
    case Family::act_grad:
      return Stage::backward;
    case Family::grad:
      return Stage::gradients;
    case Family::learning_rate:
    case Family::other:
      return so_far;
    default:
      return Stage::rest;
  }
}

void put_in_order(StepEntries& entries) {
  // Each mode, and each attempt at it, is a step of its own.
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::tie(e.attempt, e.seq); });
  struct Part {
    std::size_t order = 0;
    Stage so_far = Stage::forward;
  };
  std::map<std::pair<int, std::string>, Part> parts;
  for (Entry& entry : entries) {
    Part& part = parts.try_emplace({entry.attempt, entry.mode}, Part{parts.size()}).first->second;
    entry.stage = stage_of(entry.family, part.so_far);
    entry.place = part.order;
    if (entry.stage != Stage::loss) {
      part.so_far = entry.stage == Stage::state ? Stage::rest : entry.stage;
    }
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& e) { return std::pair(e.place, e.stage); });
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const bool goes_on =
        i > 0 && entries[i - 1].stage == entries[i].stage && entries[i - 1].mode == entries[i].mode;
    entries[i].place = goes_on ? entries[i - 1].place + 1 : 0;
  }
}

}  // namespace

std::optional<Record> Entry::load(const Reader& reader) const {
  if (!whole) return std::nullopt;
  return reader.load(name, step, {.mode = mode, .rank = rank, .call = call, .attempt = attempt});
}

const std::optional<Stats>& Entry::measure(const Reader& reader, const DamageVisitor& on_damage) {
  if (stats) return stats;
  try {
    if (const auto tensor = load(reader)) stats = stats_of(*tensor);
  } catch (const DamageError& error) {
    if (!on_damage) throw;
    on_damage(error);
  }
  whole = stats.has_value();
  return stats;
}

std::map<std::int64_t, StepEntries> read_steps(
    const Reader& reader, Query& query, std::size_t most,
    const std::function<bool(const ScannedRecord&)>& keep, const DamageVisitor& on_damage) {
  std::map<std::int64_t, StepEntries> steps;
  std::size_t count = 0;
  const auto add = [&](const ScannedRecord& record) {
    const bool cut_off = query.stop && record.step >= *query.stop;
    if (record.kind == Kind::histogram || is_call_record(record.name)) return;
    if (cut_off || (keep && !keep(record))) return;
    steps[record.step].push_back(entry_of(record));
    for (++count; count > most && steps.size() > 1;) {
      const auto last = steps.extract(std::prev(steps.end()));
      count -= last.mapped().size();
      query.stop = last.key();
    }
  };
  scan(reader, "*", Query(query), add, on_damage);
  for (auto& [step, entries] : steps) {
    merge_kinds(entries);
    put_in_order(entries);
  }
  return steps;
}

StepEntries read_step(const Reader& reader, Query query, std::int64_t step,
                      const DamageVisitor& on_damage) {
  query.start = step;
  query.stop = stop_after(step);
  return std::move(read_steps(reader, query, 0, {}, on_damage)[step]);
}

std::optional<std::int64_t> stop_after(std::int64_t step) noexcept {
  return step < std::numeric_limits<std::int64_t>::max() ? std::optional(step + 1) : std::nullopt;
}

}  // namespace tensortap::detail
