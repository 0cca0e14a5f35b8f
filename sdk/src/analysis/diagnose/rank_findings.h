#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/nonfinite/nonfinite_search.h"
#include "history/history.h"
#include "tensortap/core/health/spike_watch.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

/// What went wrong first on one rank, in the steps that no later attempt has redone.
class RankFindings {
  // Before the rest, which is made with them.
  Query query_;
  std::optional<std::int64_t> since_;
  History history_;
  Settings settings_;
  std::map<std::tuple<std::string, std::string, Kind>, std::optional<SpikeWatch>, std::less<>>
      losses_;

 public:
  /// `query` has a rank. Alerts, spikes and triggers count from the step `since`.
  RankFindings(StepReader& steps, Query query, std::optional<std::int64_t> since);

  [[nodiscard]] std::int64_t first_step() const;
  /// `train`, unless it has only other modes.
  [[nodiscard]] std::string usual_mode() const;

  bool alerts_enabled;
  std::optional<Alert> spike;
  NonfiniteSearch search;
  std::optional<Failure> failure;
  std::vector<Alert> alerts;
  std::optional<Trigger> trigger;  ///< the user's own

 private:
  void see_loss(const ScannedRecord& record);
  void read_alerts(const Reader& reader);
  void read_triggers(const Reader& reader);
  [[nodiscard]] bool is_asked_for(std::int64_t step) const;
};

}  // namespace tensortap::detail
