#include "retention/thinning.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>

#include "compact/rewrite.h"
#include "retention/survivors.h"
#include "tensortap/storage/removal_tally.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t segments_per_pass = 4;

bool can_be_thinned(const LedgerEntry& entry) {
  return entry.state == SegmentState::sealed && entry.damaged == 0 && entry.commit.used.rows > 0;
}

/// Format 1 said so of segments that would shrink together with their neighbours.
bool is_irreducible(const LedgerEntry& entry) {
  return entry.irreducible != 0 && entry.commit.has(Commit::compact);
}

}  // namespace

ThinningPlan plan_thinning(const Ledger& ledger, Series series, const SegmentLimits& limits,
                           bool newest_too) {
  std::span<const LedgerEntry> entries = ledger.of(series);
  if (!entries.empty() && entries.back().state == SegmentState::open)
    entries = entries.first(entries.size() - 1);
  if (!entries.empty() && !newest_too) entries = entries.first(entries.size() - 1);
  ThinningPlan plan{.series = series};
  std::map<std::uint8_t, ThinningPlan> levels;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!can_be_thinned(entries[i]) || is_irreducible(entries[i])) continue;
    auto& level = levels.try_emplace(entries[i].thinnings, series, i, i).first->second;
    level.weight += file_size(entries[i].locator, entries[i].commit.used);
    if (level.weight > plan.weight) plan = level;
  }
  if (plan.weight == 0) return plan;

  // Each name keeps a few steps of every segment, so irreducible ones are always taken along. In
  // the end, then, all that is left is one segment.
  std::uint64_t rows = 0;
  std::size_t reducible = 0;
  const auto joins = [&](const LedgerEntry& entry, bool suits) {
    if (!can_be_thinned(entry) ||
        (rows > 0 && rows + entry.commit.used.rows > segments_per_pass * limits.rows) ||
        !(is_irreducible(entry) || (suits && reducible < segments_per_pass))) {
      return false;
    }
    rows += entry.commit.used.rows;
    reducible += is_irreducible(entry) ? 0 : 1;
    return true;
  };
  const std::uint8_t level = entries[plan.begin].thinnings;
  while (plan.end < entries.size() &&
         joins(entries[plan.end], entries[plan.end].thinnings == level)) {
    ++plan.end;
  }
  for (; plan.begin > 0; --plan.begin) {
    const LedgerEntry& before = entries[plan.begin - 1];
    if (!joins(before, before.commit.used.rows * segments_per_pass <= rows)) break;
  }
  return plan;
}

void thin(const std::filesystem::path& attempt, Ledger& ledger, const ThinningPlan& plan,
          const SegmentLimits& limits, const Heartbeat& heartbeat) {
  const auto chosen = std::span(ledger.of(plan.series)).subspan(plan.begin, plan.end - plan.begin);
  Rewrite rewrite(attempt, ledger, chosen, limits.rows, heartbeat);
  Survivors survivors;
  RemovalTally tally;
  const auto consider = [&](const Segment& segment, const Row& row, std::uint64_t number) {
    survivors.add(segment, row, number);
  };
  if (rewrite.read(consider)) {
    survivors.choose();
    rewrite.write([&](const Segment& segment, const Row& row) {
      if (survivors.has(plan.series, row)) return true;
      if (!row.has(Row::partial)) tally.add(segment, row);
      return false;
    });
  }
  if (auto& thinned = rewrite.result()) {
    constexpr int most_thinnings = std::numeric_limits<std::uint8_t>::max();
    const int thinnings = std::ranges::max(chosen, {}, &LedgerEntry::thinnings).thinnings;
    thinned->thinnings = static_cast<std::uint8_t>(std::min(thinnings + 1, most_thinnings));
    thinned->irreducible = thinned->commit.used.rows * 10 > rewrite.source_rows() * 9 ? 1 : 0;
    tally.merge_into(ledger.removed, "thinned");
  }
  rewrite.finish(ledger);
}

}  // namespace tensortap::detail
