#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <unordered_map>
#include <vector>

#include "alerts/alert_log.h"
#include "alerts/name_watch.h"
#include "tensortap/settings/settings.h"

namespace tensortap::writer {

/// Raises an attempt's alerts from the statistics and numbers that pass through the writer. It
/// never throws, since storing matters more.
class Alerter {
 public:
  Alerter(const std::filesystem::path& attempt, const detail::Settings& settings);

  /// Takes each piece in the ring's order, and ignores those that come a second time.
  void see(std::uint64_t position, const detail::Piece& piece) noexcept;

  enum class Moment : std::uint8_t { commit, flush, end };
  /// Saves the alerts, and returns those that are new. After a commit, call it before the ring's
  /// space is released, or a writer that is killed in between loses them.
  std::vector<Alert> settle(Moment moment) noexcept;

 private:
  /// A non-finite gradient, until it is known whether a GradScaler skips the update. A restarted
  /// writer has lost it, and alerts on the parameters that it spoiled.
  struct Suspect {
    Alert alert;
    NameWatch* watch = nullptr;
    std::int64_t latest_step = 0;  ///< with a non-finite gradient
    int steps = 1;
  };

  void examine(const detail::Piece& piece, const Stats& stats);
  NameWatch* watch_of(const detail::Piece& piece);
  void hear_scaler(const detail::Piece& piece, double value);
  void track_steps(const detail::Piece& piece);
  void track_gradients(detail::Family family, const detail::Piece& piece, const Stats& stats);
  void suspect(NameWatch& watch, const detail::Piece& piece, const Stats& stats);
  void convict();
  bool is_news(NameWatch& watch, Trouble trouble, std::int64_t step);
  [[nodiscard]] Alert alert_for(const NameWatch& watch, Trouble trouble, const detail::Piece& piece,
                                const Stats& stats) const;

  const detail::Settings& settings_;
  AlertLog log_;
  Yardsticks yardsticks_;
  std::uint64_t next_position_ = 0;
  std::unordered_map<std::uint64_t, std::optional<NameWatch>> watches_;  ///< empty if ignored
  const NameWatch* spoiled_parameter_ = nullptr;

  Peak largest_gradient_;
  double largest_in_step_ = 0;
  std::optional<std::int64_t> gradient_step_;

  std::optional<Suspect> suspect_;
  std::optional<double> scale_;
  std::optional<std::int64_t> skipped_step_;
  bool has_float16_ = false;
  bool past_first_backward_ = false;
};

}  // namespace tensortap::writer
