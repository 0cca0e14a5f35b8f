#include "tensortap/sdk/overview.h"

#include <list>
#include <mutex>
#include <set>

#include "history/history.h"
#include "history/run_view.h"
#include "overview/buckets.h"
#include "overview/overview_grid.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/stat_field.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t grids_kept = 8;

std::string default_mode(std::span<const GridSource> sources) {
  std::set<std::string_view> modes;
  for (const GridSource& source : sources) {
    for (const NameCatalog::Name& entry : source.catalog->entries()) modes.insert(entry.mode);
  }
  return std::string(modes.empty() ? train_mode : std::ranges::min(modes, mode_precedes));
}

StepRange steps_in_mode(std::span<const GridSource> sources, std::string_view mode) {
  StepRange steps = StepRange::none();
  for (const GridSource& source : sources) {
    for (const NameCatalog::Name& entry : source.catalog->entries()) {
      if (entry.mode == mode) steps.include(entry.steps);
    }
  }
  return steps;
}

/// About how many rows of `steps` lie in segments whose summaries are coarser than `shift`.
double rows_to_scan(std::span<const GridSource> sources, StepRange steps, unsigned shift) {
  const auto length = [](StepRange range) {
    return static_cast<double>(bucket_span(range, 0)) + 1;
  };
  double rows = 0;
  for (const GridSource& source : sources) {
    for (const NameCatalog::Part& part : source.parts) {
      const Commit& commit = part.entry.commit;
      if (part.shift.value_or(0) <= shift || !commit.steps.meets(steps)) continue;
      rows += static_cast<double>(commit.used.rows) * length(commit.steps.within(steps)) /
              length(commit.steps);
    }
  }
  return rows;
}

/// Gives up detail, down to a few dozen buckets, rather than scan for more than a moment.
unsigned choose_shift(std::span<const GridSource> sources, StepRange steps, std::size_t buckets) {
  constexpr double quick_rows = 2e6;
  constexpr std::uint64_t fewest_buckets = 24;
  const unsigned finest = shift_for(steps, buckets);
  for (unsigned shift = finest; bucket_span(steps, shift) >= fewest_buckets; ++shift) {
    if (rows_to_scan(sources, steps, shift) <= quick_rows) return shift;
  }
  return finest;
}

void note_records(Listing& listing, Series series, Kind kind) {
  if (const Reducer* reducer = find_reducer(kind)) {
    for (const Statistic& statistic : reducer->statistics) {
      if (std::ranges::count(listing.summaries, statistic.name) > 0) continue;
      listing.summaries.emplace_back(statistic.name);
    }
  }
  listing.stats |= series == Series::stats;
  listing.numbers |= series == Series::values;
  listing.histograms |= series == Series::histograms;
  listing.tensors |= series == Series::tensors || series == Series::window;
}

}  // namespace

struct Overviewer::State {
  struct Known {
    std::int64_t started_ns = 0;
    std::array<NameCatalog, series_count> catalogs{};
  };

  explicit State(const Reader& reader) : run(reader.path()) {}

  /// The query's attempts, with their catalogs of `series` up to date.
  std::vector<GridSource> sources(const Query& query, Series series) {
    std::vector<GridSource> found;
    for (const AttemptId id : run.attempts(query)) {
      if (!query.rank && !found.empty() && found.front().view.id().rank != id.rank) break;
      GridSource& source = found.emplace_back(GridSource{.view = AttemptView(run.path(), id)});
      source.started_ns = start_time(source.view.folder());
      Known& attempt = known[id];
      if (attempt.started_ns != source.started_ns) attempt = {source.started_ns};
      NameCatalog& catalog = attempt.catalogs.at(slot_of(series));
      source.parts = catalog.update(source.view, series);
      source.catalog = &catalog;
    }
    return found;
  }

  /// The catalogs spare it a look at every name for each picture.
  History history_of(std::span<const GridSource> sources, std::string_view mode) {
    std::vector<AttemptId> attempts;
    for (const GridSource& source : sources) attempts.push_back(source.view.id());
    const auto list_names = [this](AttemptView& view, const History::NameVisitor& visit) {
      for (const Series series : every_series) {
        NameCatalog& catalog = known.at(view.id()).catalogs.at(slot_of(series));
        catalog.update(view, series);
        for (const auto& entry : catalog.entries()) visit(entry.name, entry.mode, entry.steps);
      }
    };
    return {run.path(), std::move(attempts), {.mode = mode}, list_names};
  }

  OverviewGrid& grid_for(const GridView& view) {
    const auto found = std::ranges::find(grids, view, &OverviewGrid::view);
    if (found != grids.end()) {
      grids.splice(grids.begin(), grids, found);
    } else {
      grids.emplace_front(view);
      if (grids.size() > grids_kept) grids.pop_back();
    }
    return grids.front();
  }

  RunView run;
  std::mutex mutex;
  std::map<AttemptId, Known> known;
  std::list<OverviewGrid> grids;  // the latest used first
};

Overviewer::Overviewer(const Reader& reader) : state_(std::make_unique<State>(reader)) {}

Overviewer::~Overviewer() = default;

Overview Overviewer::overview(std::string_view pattern, std::string_view stat, const Query& query,
                              std::size_t buckets, std::size_t most_lines) const {
  if (!stat.empty()) stat_field(stat);
  if (most_lines == 0) throw BadValueError("there must be at least 1 line of names.");
  const std::scoped_lock lock(state_->mutex);
  for (;;) {
    auto sources = state_->sources(query, stat.empty() ? Series::values : Series::stats);
    const std::string mode = query.mode ? *query.mode : default_mode(sources);
    const StepRange stored = steps_in_mode(sources, mode).within(steps_of(query));
    const unsigned shift = choose_shift(sources, stored, buckets);
    const StepRange steps = whole_buckets(steps_of(query), shift);
    OverviewGrid& grid = state_->grid_for({std::string(pattern), std::string(stat), mode, shift,
                                           steps.first, steps.last, most_lines});
    History history = state_->history_of(sources, mode);
    if (auto overview = grid.update(sources, history)) return std::move(*overview);
  }
}

std::vector<Listing> Overviewer::listings(const Query& query) const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<Listing> listings;
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  for (const Series series : series_of(std::nullopt)) {
    for (const GridSource& source : state_->sources(query, series)) {
      for (const NameCatalog::Name& entry : source.catalog->entries()) {
        const auto [place, is_new] = places.try_emplace({entry.name, entry.mode}, listings.size());
        if (is_new) {
          listings.push_back({.name = entry.name,
                              .mode = entry.mode,
                              .first_step = entry.steps.first,
                              .last_step = entry.steps.last});
        }
        Listing& listing = listings[place->second];
        listing.first_step = std::min(listing.first_step, entry.steps.first);
        listing.last_step = std::max(listing.last_step, entry.steps.last);
        note_records(listing, series, entry.kind);
      }
    }
  }
  return listings;
}

}  // namespace tensortap::detail
