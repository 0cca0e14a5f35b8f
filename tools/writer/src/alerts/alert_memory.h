#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <unordered_map>
#include <vector>

#include "alerts/name_watch.h"
#include "alerts/rule_watch.h"
#include "tensortap/core/clock.h"

namespace tensortap::writer {

/// All that the alerts have learnt in one attempt. It is saved now and then, so that a restarted
/// writer loses an eighth of it at most, or ten seconds.
class AlertMemory {
 public:
  /// Of the whole run.
  struct Common {
    std::uint64_t next_position = 0;  ///< in the ring
    std::uint64_t steps = 0;
    double largest_gradient = 0;
    std::optional<double> scale{};  ///< a GradScaler's
    bool has_float16 = false;
    bool past_first_backward = false;
  };
  struct Rule {
    std::size_t index = 0;  ///< in `alerts.rules`
    RuleWatch watch{};
  };
  /// Of one name, mode and kind.
  struct Watches {
    std::optional<NameWatch> built_in{};  ///< empty if the name is ignored
    std::vector<Rule> rules{};
  };

  /// Takes up an earlier writer's file, unless that is unreadable.
  explicit AlertMemory(const std::filesystem::path& attempt);

  /// Saves if that is due. A failure only means that a new writer would have more to learn.
  void save_now_and_then() noexcept;
  /// For when no writer will follow.
  void remove_file() noexcept;

  Common common;
  /// By the numbers that stand for the name and the mode throughout the attempt.
  std::unordered_map<std::uint64_t, Watches> watches;

 private:
  void load();

  std::filesystem::path path_;
  std::uint64_t saved_steps_ = 0;
  detail::Clock::time_point next_save_;
};

}  // namespace tensortap::writer
