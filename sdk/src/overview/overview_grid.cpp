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

constexpr std::int64_t no_end = StepRange{}.last;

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

std::optional<Overview> OverviewGrid::update(std::vector<GridSource>& sources) {
  std::vector<std::uint32_t> order;
  const std::vector<Lines> lines = assign_lines(sources, order);
  std::vector<Task> tasks;
  for (std::size_t i = 0; i < sources.size(); ++i) plan(sources[i], lines[i], tasks);

  // Extremes cannot be taken back, so the grid starts again if some no longer count.
  const auto still_counts = [&](const Task& task) {
    return !task.passing && kept_rows_.contains(task.identity);
  };
  if (std::ranges::count_if(tasks, still_counts) < std::ssize(kept_rows_)) {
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
                                                            std::vector<std::uint32_t>& order) {
  std::vector<Lines> all(sources.size());
  std::vector<bool> ordered;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    for (const NameCatalog::Entry& entry : sources[i].catalog->entries()) {
      if (entry.mode != view_.mode) continue;
      const auto [line, is_new] = lines_.try_emplace(entry.name, 0);
      if (is_new && glob_match(view_.pattern, entry.name)) {
        names_.push_back(entry.name);
        line->second = static_cast<std::uint32_t>(names_.size());
      }
      if (line->second == 0) continue;
      all[i].mode_id = entry.mode_id;
      all[i].of_name.set(entry.name_id, line->second);
      ordered.resize(names_.size());
      if (!ordered[line->second - 1]) order.push_back(line->second - 1);
      ordered[line->second - 1] = true;
    }
  }

  std::vector<std::int64_t> last;
  for (std::size_t i = sources.size(); i-- > 0;) {
    const bool is_latest =
        i + 1 == sources.size() || sources[i + 1].view.id().rank != sources[i].view.id().rank;
    if (is_latest) last.assign(names_.size(), no_end);
    all[i].last = last;
    for (const NameCatalog::Entry& entry : sources[i].catalog->entries()) {
      const std::uint32_t line = entry.mode == view_.mode ? all[i].of_name.get(entry.name_id) : 0;
      if (line == 0) continue;
      std::int64_t& end = last[line - 1];
      if (end != no_end) mix(all[i].fingerprint, static_cast<std::uint64_t>(end) + line);
      end = std::min(end, std::max(entry.steps.first, StepRange{}.first + 1) - 1);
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
    const std::uint32_t line = task.lines.of_name.get(group.name);
    if (line == 0 || group.mode != task.lines.mode_id) continue;
    const std::int64_t last = task.lines.last[line - 1];
    if (group.steps.first > last) continue;
    if (group.steps.last > last) return false;
    wanted.emplace_back(i, line - 1);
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
    replacements = Replacements(task.view, kind_of(segment->series()), selection);
  }
  const auto read = view_.stat.empty() ? nullptr : stat_field(view_.stat).read;
  std::vector<Cell>* column = nullptr;
  std::int64_t column_step = 0;
  const auto include = [&](const Row& row, std::uint64_t) {
    ++rows_scanned_;
    const std::uint32_t line = task.lines.of_name.get(row.name);
    if (line == 0 || row.mode != task.lines.mode_id || row.step > task.lines.last[line - 1] ||
        (read == nullptr && !row.has(Row::scalar)) || replacements.hide(row)) {
      return;
    }
    if (column == nullptr || row.step != column_step) column = &column_at(row.step, cells);
    column_step = row.step;
    Cell& cell = (*column)[line - 1];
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
  column.resize(names_.size());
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
  for (const std::uint32_t line : order) overview.names.push_back(names_[line]);
  const std::size_t size = order.size() * buckets.size();
  overview.low.resize(size, std::numeric_limits<float>::quiet_NaN());
  overview.high = overview.low;
  overview.marks.resize(size);
  for (const std::int64_t bucket : buckets) {
    for (const Cells* cells : layers) {
      const auto column = cells->columns.find(bucket);
      for (std::size_t i = 0; column != cells->columns.end() && i < order.size(); ++i) {
        if (order[i] >= column->second.size()) continue;
        const Cell& cell = column->second[order[i]];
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
