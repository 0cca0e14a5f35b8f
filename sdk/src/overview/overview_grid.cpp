#include "overview/overview_grid.h"

#include <limits>
#include <ranges>
#include <set>

#include "history/replacements.h"
#include "tensortap/core/glob.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/storage/segment_summary.h"

namespace tensortap::detail {
namespace {

void mix(std::uint64_t& fingerprint, std::uint64_t word) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  fingerprint = (std::rotl(fingerprint, 23) ^ word) * odd;
}

}  // namespace

/// One segment's share in the grid.
struct OverviewGrid::Task {
  AttemptView& view;
  const Lines& lines;
  const NameCatalog::Part& part;
  Identity identity{};
  StepRange replaced = StepRange::none();  ///< where later segments may hide its rows
  bool passing = false;                    ///< the next commit may hide some, so it is not kept
};

std::optional<Overview> OverviewGrid::update(std::vector<GridSource>& sources, History& history) {
  std::vector<std::uint32_t> order;
  const std::vector<Lines> lines = assign_lines(sources, history, order);
  std::vector<Task> tasks;
  for (std::size_t i = 0; i < sources.size(); ++i) plan(sources[i], lines[i], tasks);

  // Extremes cannot be taken back, so the grid starts again if some no longer count.
  const auto still_counts = [&](const Task& task) {
    return !task.passing && kept_rows_.contains(task.identity);
  };
  const unsigned earlier_shift = line_shift_;
  while (line_count() > view_.most_lines) ++line_shift_;
  if (line_shift_ != earlier_shift ||
      std::ranges::count_if(tasks, still_counts) < std::ssize(kept_rows_)) {
    kept_ = {};
    kept_rows_.clear();
  }

  rows_scanned_ = unreadable_ = 0;
  Cells passing;
  for (const Task& task : tasks) {
    std::uint64_t none = 0;
    std::uint64_t& done = task.passing ? none : kept_rows_[task.identity];
    const auto rows = add(task, done, task.passing ? passing : kept_);
    task.view.close_files();
    if (!rows) return std::nullopt;
    done = *rows;
  }
  return render(passing, order);
}

std::vector<OverviewGrid::Lines> OverviewGrid::assign_lines(const std::vector<GridSource>& sources,
                                                            History& history,
                                                            std::vector<std::uint32_t>& order) {
  std::vector<Lines> all(sources.size());
  std::vector<bool> ordered;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    Lines& lines = all[i];
    const AttemptId id = sources[i].view.id();
    for (const NameCatalog::Name& entry : sources[i].catalog->entries()) {
      if (entry.mode != view_.mode) continue;
      const auto [known, is_new] = places_.try_emplace(entry.name, 0);
      if (is_new && glob_match(view_.pattern, entry.name)) {
        names_.push_back(entry.name);
        known->second = static_cast<std::uint32_t>(names_.size());
      }
      if (known->second == 0) continue;
      const std::uint32_t place = known->second - 1;
      lines.mode_id = entry.mode_id;
      lines.of_name.set(entry.name_id, place + 1);
      lines.taken_over.resize(names_.size());
      lines.taken_over[place] = &history.taken_over(id, entry.name, entry.mode);
      for (const StepRange range : lines.taken_over[place]->ranges()) {
        if (!range.meets(entry.steps)) continue;
        mix(lines.fingerprint, static_cast<std::uint64_t>(range.first) + place + 1);
        mix(lines.fingerprint, static_cast<std::uint64_t>(range.last));
      }
      ordered.resize(names_.size());
      if (!ordered[place]) order.push_back(place);
      ordered[place] = true;
    }
  }
  return all;
}

void OverviewGrid::plan(GridSource& source, const Lines& lines, std::vector<Task>& tasks) const {
  const bool replaces = std::ranges::any_of(source.parts, [](const NameCatalog::Part& part) {
    return part.entry.commit.has(Commit::replacing);
  });
  std::vector<const NameCatalog::Part*> hiders;
  for (const NameCatalog::Part& part : std::views::reverse(source.parts)) {
    const Commit& commit = part.entry.commit;
    Task task{source.view, lines, part};
    task.passing = replaces && part.open;
    std::uint64_t context = lines.fingerprint;
    for (const NameCatalog::Part* hider : hiders) {
      const StepRange shared = hider->entry.commit.steps.within(commit.steps);
      if (shared.empty()) continue;
      task.replaced.include(shared);
      task.passing = task.passing || hider->open;
      mix(context, hider->entry.commit.checksum);
    }
    task.identity = {source.view.id(), source.started_ns, part.entry.locator.number, context};
    if (commit.has(Commit::replacing)) mix(std::get<3>(task.identity), commit.checksum);
    if (commit.has(Commit::replacing) || task.passing) hiders.push_back(&part);
    if (commit.steps.meets(steps())) tasks.push_back(task);
  }
}

std::optional<std::uint64_t> OverviewGrid::add(const Task& task, std::uint64_t from_row,
                                               Cells& cells) {
  const Commit& commit = task.part.entry.commit;
  if (from_row > 0 && from_row >= commit.used.rows) return from_row;
  if (from_row > 0 || !add_summary(task, cells)) return add_rows(task, steps(), from_row, cells);
  if (task.replaced.empty()) return commit.used.rows;
  return add_rows(task, task.replaced.within(steps()), 0, cells);
}

bool OverviewGrid::add_summary(const Task& task, Cells& cells) const {
  const LedgerEntry& entry = task.part.entry;
  const StepRange& held = entry.commit.steps;
  if (!task.part.shift || *task.part.shift > view_.shift || task.replaced.first < held.last) {
    return false;
  }
  const auto index = NameIndex::open(task.view.folder(), entry);
  if (!index) return false;
  const auto groups = index->groups();
  std::vector<std::pair<std::size_t, std::uint32_t>> wanted;  // each group and its line
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const NameGroup& group = groups[i];
    const std::uint32_t place = task.lines.of_name.get(group.name);
    if (place == 0 || group.mode != task.lines.mode_id) continue;
    const StepSet& taken_over = *task.lines.taken_over[place - 1];
    if (taken_over.rest_of(group.steps).empty()) continue;
    if (taken_over.meets(group.steps)) return false;
    wanted.emplace_back(i, (place - 1) >> line_shift_);
  }
  if (wanted.empty()) return true;
  const auto summary = read_summary(task.view.folder(), entry, groups.size(), view_.stat);
  if (!summary) return false;

  const std::size_t blocks = summary->blocks.count() - (task.replaced.empty() ? 0 : 1);
  for (std::size_t block = 0; block < blocks; ++block) {
    const std::int64_t step = summary->blocks.step_in(block);
    if (!steps().holds(step)) continue;
    std::vector<Cell>& column = column_at(step, cells);
    for (const auto& [group, line] : wanted) {
      column[line].extremes.include(summary->extremes[(block * groups.size()) + group]);
      column[line].marks |= summary->marks[(block * groups.size()) + group];
    }
  }
  return true;
}

std::optional<std::uint64_t> OverviewGrid::add_rows(const Task& task, StepRange steps,
                                                    std::uint64_t from_row, Cells& cells) {
  const LedgerEntry& entry = task.part.entry;
  const auto [segment, missing] = task.view.open(entry);
  if (missing) {
    ++unreadable_;
    return from_row;
  }
  if (!segment) return std::nullopt;

  const Selection selection{.pattern = view_.pattern, .steps = steps.within(entry.commit.steps)};
  Replacements replacements;
  if (!task.replaced.empty() || entry.commit.has(Commit::replacing)) {
    replacements = find_replacements(task.view, segment->series(), selection);
  }
  const auto read = view_.stat.empty() ? nullptr : stat_field(view_.stat).read;
  std::vector<Cell>* column = nullptr;
  std::int64_t column_step = 0;
  const auto include = [&](const Row& row, std::uint64_t) {
    ++rows_scanned_;
    const std::uint32_t place = task.lines.of_name.get(row.name);
    if (place == 0 || row.mode != task.lines.mode_id ||
        task.lines.taken_over[place - 1]->holds(row.step) ||
        (read == nullptr && !row.has(Row::scalar)) ||
        replacements.hide(entry.locator.series, row)) {
      return;
    }
    if (column == nullptr || row.step != column_step) column = &column_at(row.step, cells);
    column_step = row.step;
    Cell& cell = (*column)[(place - 1) >> line_shift_];
    cell.extremes.include(read != nullptr ? read(row.stats()) : row.slice().value);
    cell.marks |= read != nullptr ? marks_of(row.stats()) : marks_of(row.slice().value);
  };
  bool early = false;
  std::uint64_t faults = 0;
  const auto count = [&](const Fault& fault) {
    early = early || task.view.is_early(fault);
    ++faults;
  };
  segment->scan(selection, include, count, from_row, entry.commit.used.rows);
  if (early) return from_row;  // its bytes are still on their way, so they are read again
  cells.faults += faults;
  return entry.commit.used.rows;
}

std::vector<OverviewGrid::Cell>& OverviewGrid::column_at(std::int64_t step, Cells& cells) const {
  std::vector<Cell>& column = cells.columns[step >> view_.shift];
  column.resize(line_count());
  return column;
}

Overview OverviewGrid::render(const Cells& passing, std::span<const std::uint32_t> order) const {
  const std::array layers{&kept_, &passing};
  const auto is_filled = [](const Cell& cell) { return !cell.extremes.empty() || cell.marks != 0; };
  std::set<std::int64_t> buckets;
  for (const Cells* cells : layers) {
    for (const auto& [bucket, column] : cells->columns) {
      if (std::ranges::any_of(column, is_filled)) buckets.insert(bucket);
    }
  }

  Overview overview;
  overview.mode = view_.mode;
  overview.width = std::uint64_t{1} << view_.shift;
  overview.faults = kept_.faults + passing.faults + unreadable_;
  overview.rows_scanned = rows_scanned_;
  overview.name_count = order.size();
  overview.names_per_line = std::size_t{1} << line_shift_;
  std::vector<std::uint32_t> lines;
  std::vector<bool> listed(line_count());
  for (const std::uint32_t place : order) {
    const std::uint32_t line = place >> line_shift_;
    if (listed[line]) continue;
    listed[line] = true;
    lines.push_back(line);
    overview.names.push_back(names_[place]);
  }
  const std::size_t size = lines.size() * buckets.size();
  overview.low.resize(size, std::numeric_limits<float>::quiet_NaN());
  overview.high = overview.low;
  overview.marks.resize(size);
  for (const std::int64_t bucket : buckets) {
    for (const Cells* cells : layers) {
      const auto column = cells->columns.find(bucket);
      for (std::size_t i = 0; column != cells->columns.end() && i < lines.size(); ++i) {
        if (lines[i] >= column->second.size()) continue;
        const Cell& cell = column->second[lines[i]];
        const std::size_t place = (i * buckets.size()) + overview.steps.size();
        overview.marks[place] |= cell.marks;
        if (cell.extremes.empty()) continue;
        overview.low[place] = std::fmin(overview.low[place], cell.extremes.low);
        overview.high[place] = std::fmax(overview.high[place], cell.extremes.high);
      }
    }
    overview.steps.push_back(bucket << view_.shift);
  }
  return overview;
}

}  // namespace tensortap::detail
