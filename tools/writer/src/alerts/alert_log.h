#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "tensortap/core/clock.h"
#include "tensortap/rundir/alert_file.h"

namespace tensortap::writer {

/// An attempt's alerts: groups them, bounds their number, and keeps alerts.json current.
class AlertLog {
 public:
  /// Takes up an earlier writer's file, unless that is unreadable.
  explicit AlertLog(std::filesystem::path attempt);

  /// Whether an earlier writer has accounted for the record at `position`.
  [[nodiscard]] bool covers(std::uint64_t position) const noexcept {
    return position < inherited_position_;
  }
  [[nodiscard]] bool inherited(std::string_view type) const;

  /// Stores `alert`, unless it joins the latest of its type and topic: because that is recent,
  /// because there are too many, or because the caller knows it as a `consequence`. An earlier
  /// writer's alerts have the topic 0.
  void add(Alert alert, std::size_t topic, bool consequence);

  /// Writes new alerts at once, and counts that have grown now and then, or `now`. The records
  /// before `position` are accounted for. A write that fails is tried again.
  void save(std::uint64_t position, bool now) noexcept;

  /// The alerts that were stored since the last call.
  std::vector<Alert> take_new();

 private:
  std::filesystem::path attempt_;
  detail::AlertFile file_;
  std::vector<std::size_t> topics_;  ///< of each alert
  std::uint64_t inherited_position_ = 0;
  std::size_t inherited_ = 0;
  std::size_t taken_ = 0;
  std::size_t saved_ = 0;  ///< only these can be taken, since the flight recorder reads the file
  bool changed_ = false;
  detail::Clock::time_point next_save_;
};

}  // namespace tensortap::writer
