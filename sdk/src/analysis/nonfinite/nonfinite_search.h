#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analysis/diagnose/rank_survey.h"
#include "analysis/nonfinite/scaler_record.h"
#include "analysis/step_reader.h"

namespace tensortap::detail {

/// The step in which a rank first had a non-finite value.
struct Failure {
  StepTensors tensors;
  std::size_t first = 0;  ///< which of them; it has statistics
  /// Nothing worse came of it: a logged number, an operator's value, or a -inf that may be a
  /// mask's.
  bool mild = false;

  [[nodiscard]] const StepTensor& culprit() const { return tensors[first]; }
};

/// Finds one rank's first non-finite value. It loads only the tensors that have no statistics, and
/// none after the first step that is known to be bad.
class NonfiniteSearch {
 public:
  /// `query` has a rank. Its one pass over the rank's records also shows each to `visit`.
  NonfiniteSearch(StepReader& steps, History& history, Query query,
                  const RankSurvey::Visitor& visit);

  [[nodiscard]] const RankSurvey& survey() const noexcept { return survey_; }
  /// Whether an attempt went non-finite in steps that a later one has redone.
  [[nodiscard]] bool has_redone_failure() const;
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
  void see_payload(const ScannedRecord& record);
  void judge(const ScannedRecord& record, Track& track, const Stats& stats);
  [[nodiscard]] bool is_culprit(const StepTensor& tensor) const;
  [[nodiscard]] std::optional<Failure> examine(bool mild) const;

  StepReader& steps_;
  History& history_;
  Query query_;
  std::map<std::pair<int, std::string>, Course> courses_;  ///< by attempt and mode
  bool has_summaries_ = false;
  RankSurvey survey_;  // last, since making it fills the others
};

}  // namespace tensortap::detail
