#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "history/history.h"
#include "overview/name_catalog.h"
#include "tensortap/sdk/overview.h"
#include "tensortap/storage/extremes.h"
#include "tensortap/storage/id_map.h"

namespace tensortap::detail {

/// All that decides what a row adds to a grid.
struct GridView {
  std::string pattern;
  std::string stat;  ///< empty for numbers
  std::string mode;
  unsigned shift = 0;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  std::size_t most_lines = 0;

  bool operator==(const GridView&) const = default;
};

/// One attempt as one query finds it.
struct GridSource {
  AttemptView view;
  std::int64_t started_ns = 0;  ///< tells it from the attempt of an overwritten run
  const NameCatalog* catalog = nullptr;
  std::vector<NameCatalog::Part> parts{};
};

/// Extremes by name and bucket, which follow a run as it grows.
class OverviewGrid {
 public:
  explicit OverviewGrid(GridView view) : view_(std::move(view)) {}

  [[nodiscard]] const GridView& view() const noexcept { return view_; }

  /// `sources` go by rank and then by attempt. Nothing if retention has just removed a segment:
  /// ask again with new ones.
  std::optional<Overview> update(std::vector<GridSource>& sources, History& history);

 private:
  struct Cell {
    Extremes extremes;
    std::uint8_t marks = 0;
  };
  struct Cells {
    std::map<std::int64_t, std::vector<Cell>> columns;  // by bucket, then by line
    std::uint64_t faults = 0;
  };
  /// Where one attempt's names go.
  struct Lines {
    std::uint32_t mode_id = 0;
    IdMap of_name;                           // 1 + the place in names_
    std::vector<const StepSet*> taken_over;  // by that place
    std::uint64_t fingerprint = 0;           // of `taken_over`
  };
  struct Task;
  /// A segment by its attempt and its number, and what may hide its rows.
  using Identity = std::tuple<AttemptId, std::int64_t, std::uint64_t, std::uint64_t>;

  std::vector<Lines> assign_lines(const std::vector<GridSource>& sources, History& history,
                                  std::vector<std::uint32_t>& order);
  void plan(GridSource& source, const Lines& lines, std::vector<Task>& tasks) const;
  bool add_summary(const Task& task, Cells& cells) const;
  /// Returns up to which row it has read, or nothing if the segment has just been removed.
  std::optional<std::uint64_t> add_rows(const Task& task, StepRange steps, std::uint64_t from_row,
                                        Cells& cells);
  std::optional<std::uint64_t> add(const Task& task, std::uint64_t from_row, Cells& cells);
  [[nodiscard]] Overview render(const Cells& passing, std::span<const std::uint32_t> order) const;
  std::vector<Cell>& column_at(std::int64_t step, Cells& cells) const;
  [[nodiscard]] std::size_t line_count() const noexcept {
    return names_.empty() ? 0 : ((names_.size() - 1) >> line_shift_) + 1;
  }
  [[nodiscard]] StepRange steps() const noexcept { return {view_.first_step, view_.last_step}; }

  GridView view_;
  std::vector<std::string> names_;                         // as they first came
  std::unordered_map<std::string, std::uint32_t> places_;  // 1 + the place there, or 0 if unwanted
  unsigned line_shift_ = 0;                                // 2^line_shift_ places share a line
  Cells kept_;
  std::map<Identity, std::uint64_t> kept_rows_;  // how much of each segment `kept_` holds
  // Of the latest update:
  std::uint64_t rows_scanned_ = 0;
  std::uint64_t unreadable_ = 0;  // segments
};

}  // namespace tensortap::detail
