#include "compact/compactor.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <span>
#include <utility>
#include <vector>

namespace tensortap::detail {
namespace {

constexpr std::uint64_t usual_compact_row_size = 24;

bool is_untouched(const LedgerEntry& entry) {
  return entry.state == SegmentState::sealed && entry.damaged == 0 &&
         !entry.commit.has(Commit::thinned) && !holds_bulk(entry.locator.series);
}

/// Format 1 stays as it is.
bool awaits_compaction(const LedgerEntry& entry) {
  return is_untouched(entry) && entry.locator.version > 1 && !entry.commit.has(Commit::compact) &&
         entry.commit.used.rows > 0;
}

/// What some segments would hold as one.
struct Load {
  Extents used;

  void add(const LedgerEntry& entry) {
    used.rows += entry.commit.used.rows;
    used.texts += entry.commit.used.texts;
    used.heap += entry.commit.used.heap;
  }
  [[nodiscard]] std::uint64_t bytes() const {
    return (used.rows * usual_compact_row_size) + used.heap;
  }
  /// As a share of the most that a compact segment should hold.
  [[nodiscard]] double fill(const SegmentLimits& limits) const {
    const auto share = [](std::uint64_t part, std::uint64_t whole) {
      return static_cast<double>(part) / static_cast<double>(whole);
    };
    return std::max({share(used.rows, limits.compact_rows), share(used.texts, limits.rows),
                     share(bytes(), limits.bytes)});
  }
};

/// The oldest segments that await compaction. Compact ones before them are taken along if that
/// costs little, or if together they fill a file. So a row is rewritten about twice in all.
std::span<const LedgerEntry> choose_sources(std::span<const LedgerEntry> entries,
                                            const SegmentLimits& limits, bool hurry) {
  constexpr double full = 0.85;
  const auto oldest = std::ranges::find_if(entries, awaits_compaction);
  auto end = oldest;
  Load load;
  for (; end != entries.end() && awaits_compaction(*end) && load.fill(limits) < full; ++end) {
    load.add(*end);
  }
  auto cheap = oldest;
  auto begin = oldest;
  while (begin != entries.begin() && begin != end && load.fill(limits) < full) {
    const LedgerEntry& before = begin[-1];
    if (!is_untouched(before) || !before.commit.has(Commit::compact) ||
        Load{before.commit.used}.fill(limits) >= full) {
      break;
    }
    load.add(*--begin);
    if (load.bytes() <= limits.rows * usual_compact_row_size) cheap = begin;
  }
  return {hurry || load.fill(limits) < full ? cheap : begin, end};
}

}  // namespace

Compactor::Compactor(std::filesystem::path attempt, Ledger& ledger, std::launch policy,
                     Heartbeat heartbeat)
    : attempt_(std::move(attempt)),
      ledger_(ledger),
      policy_(policy),
      heartbeat_(std::move(heartbeat)) {}

void Compactor::tend(std::size_t most_waiting) {
  while (rewrite_ || start(false)) {
    if (written_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout &&
        waiting() <= most_waiting) {
      return;
    }
    finish();
  }
}

void Compactor::catch_up(const SegmentLimits& limits) {
  finish();
  wake(limits);
  while (start(true)) finish();
}

bool Compactor::start(bool hurry) {
  for (const Series series : every_series) {
    if (!limits_) break;
    const auto sources = choose_sources(ledger_.of(series), *limits_, hurry);
    if (sources.empty()) continue;
    Rewrite& rewrite = rewrite_.emplace(attempt_, ledger_, sources, limits_->rows, heartbeat_);
    written_ = std::async(hurry ? std::launch::deferred : policy_, [&rewrite] { rewrite.write(); });
    return true;
  }
  limits_.reset();
  return false;
}

void Compactor::finish() {
  if (!rewrite_) return;
  try {
    written_.get();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tensortap: a segment stays uncompacted for now: %s\n", error.what());
    rewrite_->abandon();
    rewrite_.reset();
    limits_.reset();
  }
  if (rewrite_) rewrite_->finish(ledger_);
  rewrite_.reset();
}

std::size_t Compactor::waiting() const {
  std::size_t count = 0;
  for (const auto& entries : ledger_.entries)
    count += std::ranges::count_if(entries, awaits_compaction);
  return count;
}

}  // namespace tensortap::detail
