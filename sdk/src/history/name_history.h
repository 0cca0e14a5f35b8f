#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "history/history.h"
#include "history/run_view.h"
#include "query/attempt_points.h"
#include "ranks/sums.h"
#include "tensortap/core/basic_index.h"
#include "tensortap/record.h"

namespace tensortap::detail {

/// The records of one name and mode that count, of one rank or as all ranks hold them together.
/// Every answer about a name comes from here. It has one attempt's files open at a time.
class NameHistory {
 public:
  /// Over the selection's steps. With `whole`, of all the ranks that `history` has.
  NameHistory(History& history, const Selection& selection, std::optional<Incomplete> whole,
              const PointCache* cache = nullptr);
  /// At the selection's one step, from the latest attempts that have records of `kinds` there.
  NameHistory(History& history, const Selection& selection, std::optional<Incomplete> whole,
              std::span<const Kind> kinds);

  [[nodiscard]] std::string_view name() const noexcept { return selection_.name.value_or(""); }
  [[nodiscard]] std::string_view mode() const noexcept { return selection_.mode.value_or(""); }
  [[nodiscard]] bool is_whole() const noexcept { return whole_.has_value(); }

  // Each step's calls, merged. Statistics are computed from the tensors where only those are
  // stored.
  StepValues<double> numbers();
  StepValues<Stats> stats();
  StepValues<double> statistic(std::string_view stat);
  /// Whether `numbers` has passed over a tensor of several elements.
  [[nodiscard]] bool met_tensors() const noexcept { return met_tensors_; }

  struct RecordRequest {
    Kind kind = Kind::tensor;
    bool from_tensors = false;  ///< where a step has none of that kind
    /// Spares the loading of records that are not wanted.
    std::function<bool(const FoundRow&)> wants{};
  };
  /// Calls `visit(records)` for each step in order, with its calls in order. It holds the records
  /// of a few steps at a time.
  void for_each_step(const RecordRequest& request,
                     const std::function<void(std::vector<Record>)>& visit);
  /// The same, with each step's calls merged into one record. Not for tensors.
  void for_each_merged(const RecordRequest& request, const std::function<void(Record)>& visit);

  /// At one step: that part of the highest call's latest record.
  std::optional<Record> latest(Kind kind, const BasicIndex& index);
  /// At one step: visits each rank's latest record, and says whether there was one.
  bool for_each_latest(Kind kind, const std::function<void(AttemptView&, const FoundRow&)>& visit);

  /// Why steps were left out under Incomplete::is_left_out, if replicas differed.
  [[nodiscard]] const std::string& problem() const noexcept { return problem_; }

 private:
  using PointCalls = Whole<PointSum>::Calls;

  template <typename Value, typename Reduce>
  StepValues<Value> by_step(Reading reading, const Reduce& reduce);
  void for_each_whole_step(Reading reading,
                           const std::function<void(std::int64_t, const PointCalls&)>& visit);
  bool is_total();
  void read_records(const RecordRequest& request, const Selection& selection,
                    const std::function<void(std::vector<Record>)>& visit);
  /// Calls `visit(selection)` for runs of a few hundred steps that have records of `kinds`.
  void for_each_window(std::span<const Kind> kinds,
                       const std::function<void(const Selection&)>& visit) const;
  /// Calls `visit(attempt, taken_over)`, and tells `whole` of each new rank.
  template <typename Sum, typename Visit>
  void for_each_attempt(Whole<Sum>& whole, const Visit& visit) const;

  std::filesystem::path run_;
  Selection selection_;
  std::optional<Incomplete> whole_;
  const PointCache* cache_ = nullptr;
  std::vector<AttemptId> attempts_;
  std::vector<StepSet> taken_over_;  // of each
  bool met_tensors_ = false;
  std::string problem_;
};

/// Calls `ask`, which says whether it found anything, with the query's rank and mode, or with the
/// defaults for the name's records of `kinds`.
void ask_history(const RunView& run, std::string_view name, const Query& query,
                 std::span<const Kind> kinds, Incomplete incomplete,
                 const std::function<bool(NameHistory&)>& ask);
void ask_step(const RunView& run, std::string_view name, std::int64_t step, const Query& query,
              std::span<const Kind> kinds, const std::function<bool(NameHistory&)>& ask);

}  // namespace tensortap::detail
