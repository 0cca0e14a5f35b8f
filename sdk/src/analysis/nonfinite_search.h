#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analysis/rank_history.h"
#include "analysis/scaler_record.h"
#include "analysis/step_entries.h"

namespace tensortap::detail {

/// The step in which a rank first had a non-finite value.
struct Failure {
  StepEntries entries;
  std::size_t first = 0;  ///< which of them; it has statistics
  /// Nothing worse came of it: a logged number, or a new -inf that may be a mask's.
  bool mild = false;

  [[nodiscard]] const Entry& culprit() const { return entries[first]; }
};

/// Finds one rank's first non-finite value. It loads only the tensors that have no statistics, and
/// none after the first step that is known to be bad.
class NonfiniteSearch {
 public:
  /// `query` has a rank.
  NonfiniteSearch(const Reader& reader, Query query, DamageVisitor on_damage);

  [[nodiscard]] const RankHistory& history() const noexcept { return history_; }
  /// In the steps that no later attempt has redone.
  [[nodiscard]] std::optional<Failure> failure() const;
  /// What was passed over on the way to `failure`, a sentence each.
  [[nodiscard]] std::vector<std::string> remarks(const std::optional<Failure>& failure) const;

 private:
  struct Sighting {
    std::string name;
    std::int64_t step = 0;
    std::uint64_t seq = 0;
  };

  /// One attempt's steps in one mode.
  struct Course {
    std::optional<Sighting> grave;
    std::optional<Sighting> mild;
    std::optional<Sighting> redone;
    std::map<std::int64_t, Sighting> gradients;  ///< by step, until the scaler's part is known
    std::optional<std::int64_t> last_gradient_step;
    ScalerRecord scaler;
    bool has_float16 = false;

    /// The first that is neither mild nor a scaler's routine.
    [[nodiscard]] const Sighting* earliest() const;
    [[nodiscard]] const Sighting* first_real_gradient() const;
  };

  Course& course_of(const ScannedRecord& record);
  void see_row(const ScannedRecord& record, Track& track);
  void see_tensor(const ScannedRecord& record);
  void judge(const ScannedRecord& record, Track& track, const Stats& stats);
  [[nodiscard]] bool is_culprit(const Entry& entry) const;
  [[nodiscard]] std::optional<Failure> examine(bool mild) const;

  const Reader& reader_;
  Query query_;
  DamageVisitor on_damage_;
  std::map<std::pair<int, std::string>, Course> courses_;  ///< by attempt and mode
  RankHistory history_;
};

}  // namespace tensortap::detail
