#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "alerts/alert_log.h"
#include "alerts/alert_memory.h"
#include "tensortap/settings/settings.h"

namespace tensortap::writer {

/// Raises an attempt's alerts from the statistics and numbers that pass through the writer. It
/// never throws, since storing matters more.
class Alerter {
 public:
  Alerter(const std::filesystem::path& attempt, const detail::Settings& settings);

  /// Takes each piece in the ring's order, and ignores those that come a second time.
  void see(std::uint64_t position, const detail::Piece& piece) noexcept;
  /// Takes a non-finite record that the trainer had to drop.
  void see_dropped(const detail::Piece& piece) noexcept;

  enum class Moment : std::uint8_t { commit, flush, end };
  /// Saves the alerts, and returns those that are new. After a commit, call it before the ring's
  /// space is released, or a writer that is killed in between loses them.
  std::vector<Alert> settle(Moment moment) noexcept;

 private:
  /// A non-finite gradient, until it is known whether a GradScaler skips the update. A restarted
  /// writer has lost it, and alerts on the parameters that it spoiled.
  struct DeferredAlert {
    Alert alert;
    NameWatch* watch = nullptr;
    std::int64_t latest_step = 0;  ///< with a non-finite gradient
    int steps = 1;
  };
  /// A loss that is high, but is a spike only if a gradient of its step is high too.
  struct HighLoss {
    Alert alert;
    NameWatch* watch = nullptr;
  };

  void examine(const Measurement& measured);
  AlertMemory::Watches* watches_of(const detail::Piece& piece);
  void apply_rules(std::vector<AlertMemory::Rule>& rules, const Measurement& measured);
  void apply_built_in(NameWatch& watch, const Measurement& measured);
  void seek_agreement(NameWatch& watch, const Symptoms& symptoms, const Measurement& measured);

  void hear_scaler(const detail::Piece& piece, double value);
  void track_steps(const detail::Piece& piece);
  void track_gradients(detail::Family family, const Measurement& measured);
  void defer_alert(NameWatch& watch, const Measurement& measured);
  void emit_deferred_alert();

  void emit_if_new(NameWatch& watch, Trouble trouble, Alert alert);
  [[nodiscard]] Thresholds thresholds() const noexcept;
  [[nodiscard]] Alert alert_for(const NameWatch& watch, Trouble trouble, const Symptoms& symptoms,
                                const Measurement& measured) const;

  const detail::Settings& settings_;
  AlertLog log_;
  AlertMemory memory_;
  AlertMemory::Common& common_ = memory_.common;
  const NameWatch* spoiled_parameter_ = nullptr;

  std::optional<std::int64_t> step_;
  std::optional<std::int64_t> gradient_step_;
  double largest_in_step_ = 0;

  std::optional<HighLoss> high_loss_;
  std::optional<std::int64_t> high_gradient_step_;
  std::optional<DeferredAlert> deferred_;
  std::optional<std::int64_t> skipped_step_;
};

}  // namespace tensortap::writer
