#include "retention/thinning.h"

#include <cmath>
#include <map>

#include "tensortap/core/bin_counts.h"
#include "tensortap/error.h"
#include "tensortap/storage/removal_tally.h"
#include "write/segment_writer.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t segments_per_pass = 4;
constexpr std::size_t steps_per_bucket = 16;

using Segments = std::vector<std::shared_ptr<Segment>>;

// A step stays or goes with all its calls, since what is left must merge to the same statistics.
struct Step {
  std::int64_t step = 0;
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  bool keep = false;

  void include(const Step& other) {
    low = std::fmin(low, other.low);
    high = std::fmax(high, other.high);
    keep = keep || other.keep;
  }
};
using Steps = std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<Step>>;

/// Visits each record with its payload. Throws DamageError.
template <typename Visitor>
void for_each_record(const Segments& segments, Visitor visit) {
  std::vector<std::byte> payload;
  for (const auto& segment : segments) {
    const auto read = [&](const Row& row, std::uint64_t number) {
      if (segment->series() == Series::stats) {
        visit(*segment, row, std::as_bytes(std::span(row.body)));
        return;
      }
      payload.resize(row.slice().length);
      if (row.has(Row::partial) || row.slice().start > 0 || !segment->read_slice(row, payload)) {
        segment->fault_at(row, number, "it is damaged or in parts").raise();
      }
      visit(*segment, row, std::span<const std::byte>(payload));
    };
    segment->scan({}, read, [](const Fault& fault) { fault.raise(); });
  }
}

void mark_survivors(std::vector<Step>& steps) {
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
  // The first and the last may have more calls in a neighbouring segment.
  steps.back().keep = true;
  for (std::size_t first = 0; first < count; first += steps_per_bucket) {
    const auto bucket = std::span(steps).subspan(first, std::min(steps_per_bucket, count - first));
    bucket.front().keep = true;
    std::ranges::min_element(bucket, {}, &Step::low)->keep = true;
    std::ranges::max_element(bucket, {}, &Step::high)->keep = true;
  }
}

Steps choose_steps(const Segments& segments) {
  Steps steps;
  BinCounts bins;
  for_each_record(segments, [&](const Segment& segment, const Row& row, auto payload) {
    Step step{.step = row.step};
    if (segment.series() == Series::stats) {
      const Stats stats = row.stats();
      step.include({row.step, stats.min, stats.max, stats.nan + stats.posinf + stats.neginf > 0});
    } else {
      bins.clear();
      bins.add_encoded(payload);
      const Histogram histogram = bins.histogram();
      step.keep = histogram.nan + histogram.posinf + histogram.neginf > 0;
      if (!histogram.edges.empty()) {
        step.include({row.step, histogram.edges.front(), histogram.edges.back()});
      }
    }
    steps[{row.name, row.mode}].push_back(step);
  });
  for (auto& [ids, of_name] : steps) mark_survivors(of_name);
  return steps;
}

Piece piece_of(const Segment& segment, const Row& row, std::span<const std::byte> payload) {
  const SegmentTexts& texts = segment.texts();
  const auto text = [&](std::uint32_t id) { return Text{id, texts.text(id).value_or("")}; };
  return {.name = text(row.name),
          .mode = text(row.mode),
          .attributes = text(row.attributes),
          .kind = kind_of(segment.series()),
          .series = segment.series(),
          .dtype = row.dtype,
          .shape = *texts.shape(row.shape),
          .layout = row.layout,
          .replaces = row.has(Row::replaces),
          .step = row.step,
          .call = row.call,
          .seq = row.seq,
          .ns_since_epoch = row.ns_since_epoch,
          .total_size = payload.size(),
          .bytes = payload};
}

/// Writes the survivors into a new sealed segment, and notes the rest in `ledger.removed`.
LedgerEntry write_survivors(const fs::path& attempt, Ledger& ledger, const Segments& segments,
                            bool fsync) {
  const Steps steps = choose_steps(segments);
  const auto survives = [&](const Row& row) {
    return std::ranges::lower_bound(steps.at({row.name, row.mode}), row.step, {}, &Step::step)
        ->keep;
  };
  Extents capacity{.heap = 1};  // no dataset may be empty
  TextWriter texts;
  constexpr std::uint64_t any = std::numeric_limits<std::uint64_t>::max();
  for_each_record(segments, [&](const Segment& segment, const Row& row, auto payload) {
    if (!survives(row)) return;
    const Piece piece = piece_of(segment, row, payload);
    texts.add(piece, {any, any, any, any}, capacity);
    capacity.heap += SegmentWriter::most_for(piece).heap;
    ++capacity.rows;
  });

  const Series series = segments.front()->series();
  Commit start;
  start.begin_position = segments.front()->commit().begin_position;
  start.end_position = segments.back()->commit().end_position;
  start.settled_seq = segments.back()->commit().settled_seq;
  start.flags = Commit::thinned;
  SegmentWriter writer(attempt, {series, ledger.next_number.at(slot_of(series))++}, capacity, start,
                       fsync);
  RemovalTally tally;
  for_each_record(segments, [&](const Segment& segment, const Row& row, auto payload) {
    if (!survives(row)) {
      tally.add(segment, row);
    } else if (!writer.append(piece_of(segment, row, payload))) {
      throw Error("a segment changed while it was being thinned.");
    } else {
      writer.release_payloads();
    }
  });
  writer.next_commit().stored = segments.back()->commit().stored;
  writer.flush();
  writer.publish();

  LedgerEntry entry{.locator = writer.locator(), .commit = start};
  if (!seal_segment(attempt, entry, fsync)) throw Error("a thinned segment has vanished.");
  tally.merge_into(ledger.removed, "thinned");
  return entry;
}

}  // namespace

ThinningPlan plan_thinning(const Ledger& ledger, Series series, const SegmentLimits& limits) {
  const auto& entries = ledger.of(series);
  const auto eligible = [](const LedgerEntry& entry) {
    return entry.state == SegmentState::sealed && entry.irreducible == 0 &&
           entry.commit.used.rows > 0;
  };
  ThinningPlan plan{.series = series};
  std::map<std::uint8_t, ThinningPlan> levels;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!eligible(entries[i])) continue;
    auto& level = levels.try_emplace(entries[i].thinnings, series, i, i).first->second;
    level.weight += file_size(entries[i].locator, entries[i].commit.used);
    if (level.weight > plan.weight) plan = level;
  }
  if (plan.weight == 0) return plan;

  std::uint64_t rows = 0;
  const auto joins = [&](const LedgerEntry& entry) {
    if (entry.state != SegmentState::sealed || plan.end - plan.begin == segments_per_pass ||
        (rows > 0 && rows + entry.commit.used.rows > segments_per_pass * limits.rows)) {
      return false;
    }
    rows += entry.commit.used.rows;
    return true;
  };
  const std::uint8_t level = entries[plan.begin].thinnings;
  while (plan.end < entries.size() && entries[plan.end].thinnings == level &&
         joins(entries[plan.end])) {
    ++plan.end;
  }
  // Small leftovers are taken along, or their number would grow for ever.
  while (plan.begin > 0 && entries[plan.begin - 1].commit.used.rows * segments_per_pass <= rows &&
         joins(entries[plan.begin - 1])) {
    --plan.begin;
  }
  return plan;
}

void thin(const fs::path& attempt, Ledger& ledger, const ThinningPlan& plan, bool fsync) {
  auto& entries = ledger.of(plan.series);
  const auto chosen = std::span(entries).subspan(plan.begin, plan.end - plan.begin);
  Segments segments;
  std::uint64_t rows = 0;
  int thinnings = 0;
  LedgerEntry thinned;
  try {
    for (const LedgerEntry& entry : chosen) {
      segments.push_back(Segment::open(attempt, entry));
      if (!segments.back()) throw DamageError("a segment is missing");
      rows += entry.commit.used.rows;
      thinnings = std::max<int>(thinnings, entry.thinnings);
    }
    thinned = write_survivors(attempt, ledger, segments, fsync);
  } catch (const DamageError&) {
    // Damage stays as it is, for readers to report.
    for (LedgerEntry& entry : chosen) entry.irreducible = 1;
    write_ledger(attempt, ledger, fsync);
    return;
  }
  constexpr int most_thinnings = std::numeric_limits<std::uint8_t>::max();
  thinned.thinnings = static_cast<std::uint8_t>(std::min(thinnings + 1, most_thinnings));
  thinned.irreducible = chosen.size() == 1 && thinned.commit.used.rows * 10 > rows * 9 ? 1 : 0;
  chosen.front() = thinned;
  entries.erase(entries.begin() + static_cast<std::ptrdiff_t>(plan.begin) + 1,
                entries.begin() + static_cast<std::ptrdiff_t>(plan.end));
  write_ledger(attempt, ledger, fsync);
  for (const auto& segment : segments) remove_segment(attempt, segment->locator());
}

}  // namespace tensortap::detail
