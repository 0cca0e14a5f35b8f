#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "routing/planner.h"
#include "text_table.h"

namespace tensortap::detail {

/// When a record is taken, and under which settings.
struct Moment {
  const Plan* plan = nullptr;
  ListenerSet due = 0;
  std::int64_t step = 0;
  std::uint32_t mode = 0;   ///< the TextTable's id
  std::uint64_t token = 0;  ///< 0 outside any step
};

/// The steps that have begun and not ended. Reading the innermost takes no lock. A thread that
/// records while another moves to the next step files its record wholly under one of the two.
class StepStack {
 public:
  struct Step {
    Moment moment;
    std::string mode;
    bool discovers = false;  ///< it is its mode's first
    ListenerSet skipped = 0;
    bool valid = true;  ///< false if its mode was refused, and then nothing is recorded
  };

  StepStack(Planner& planner, TextTable& texts);

  /// Pushes a step even if it throws.
  void begin(std::int64_t step, std::string_view mode);
  void end() noexcept;
  /// Applies changed settings to the steps in progress.
  void replan();
  /// Has due listeners sit out the innermost step.
  void skip(ListenerSet listeners) noexcept;

  [[nodiscard]] std::optional<Step> innermost() const;
  /// The innermost step or, outside any, the last one that ended.
  [[nodiscard]] std::optional<std::int64_t> latest_step() const noexcept;
  /// That of the step with this token, or of a later one if it was long ago.
  [[nodiscard]] Moment moment_of(std::uint64_t token) const noexcept;
  /// Whether the settings have had a WindowListener at any time so far.
  [[nodiscard]] bool has_had_window() const noexcept;
  /// Whether a step of `mode` would end a stretch of another mode's steps.
  [[nodiscard]] bool changes_mode(std::string_view mode) const;

  [[nodiscard]] Moment now() const noexcept {
    while (true) {
      const std::uint64_t version = version_.load(std::memory_order_acquire);
      const Moment moment{.plan = &plan(),
                          .due = due(),
                          .step = step_.load(std::memory_order_acquire),
                          .mode = mode_.load(std::memory_order_acquire),
                          .token = token()};
      if (version % 2 == 0 && version == version_.load(std::memory_order_relaxed)) [[likely]] {
        return moment;
      }
    }
  }
  [[nodiscard]] const Plan& plan() const noexcept { return *plan_.load(std::memory_order_acquire); }
  [[nodiscard]] ListenerSet due() const noexcept { return due_.load(std::memory_order_acquire); }
  [[nodiscard]] ListenerSet skipped() const noexcept {
    return skipped_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint64_t token() const noexcept {
    return token_.load(std::memory_order_acquire);
  }
  [[nodiscard]] bool is_discovery_step() const noexcept {
    return discovering_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint64_t selection_token() const noexcept { return selection_token_; }

  /// Has hooks work out again what is wanted.
  void change_selection() noexcept { ++selection_token_; }
  /// After this no step continues one that has ended.
  void forget_ended_steps() noexcept;
  /// Makes it look, for good, as if no step had begun.
  void go_quiet() noexcept;
  /// The same, safe between fork and exec.
  void go_quiet_after_fork() noexcept;

 private:
  void plan_step(Step& step);
  void publish() noexcept;
  void hide_step() noexcept;

  Planner& planner_;
  TextTable& texts_;

  /// Odd while `publish` changes the five parts of the Moment.
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<const Plan*> plan_ = nullptr;
  std::atomic<ListenerSet> due_ = 0;
  std::atomic<ListenerSet> skipped_ = 0;
  std::atomic<std::int64_t> step_ = 0;
  std::atomic<std::uint32_t> mode_ = 0;
  std::atomic<std::uint64_t> token_ = 0;
  std::atomic<bool> discovering_ = false;
  std::atomic<std::uint64_t> selection_token_ = 1;

  mutable std::mutex mutex_;
  Moment outside_;
  Moment last_selection_;
  std::vector<Step> steps_;
  std::array<Moment, 256> recent_{};  ///< by token
  std::size_t unpushed_ = 0;          ///< steps that began without memory to hold them
  std::uint64_t tokens_ = 0;
  std::string last_mode_;
  std::optional<std::int64_t> latest_step_;
  bool has_had_window_ = false;
  bool quiet_ = false;
  std::map<std::string, std::uint32_t, std::less<>> mode_ids_;
  std::map<std::string, Moment> latest_by_mode_;
};

}  // namespace tensortap::detail
