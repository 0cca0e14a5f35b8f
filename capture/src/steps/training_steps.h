#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "steps/call_counter.h"

namespace tensortap::detail {

/// Numbers the outermost steps of mode `train`, and tells when the job goes back over its past.
/// Any thread may call it.
class TrainingSteps {
 public:
  struct Arrival {
    bool is_rollback = false;  ///< the step needs an attempt of its own
    /// The last of the stored steps that this one and those after it take over, if any.
    std::optional<std::int64_t> takes_over_until{};
  };

  /// At set-up: the last training step that earlier launches stored.
  void resume_after(std::optional<std::int64_t> last_step) noexcept;
  void set_first(std::int64_t step) noexcept;
  void expect_updates() noexcept;
  void note_update() noexcept;

  [[nodiscard]] std::int64_t next() const noexcept;
  /// The step that an evaluation belongs to: the latest or, before any, the first.
  [[nodiscard]] std::int64_t current() const noexcept;
  /// Whether counting would begin after earlier launches, only because nobody has said where.
  [[nodiscard]] bool guesses_first() const noexcept;

  Arrival enter(std::int64_t step) noexcept;

 private:
  [[nodiscard]] std::int64_t first() const noexcept;

  mutable std::mutex mutex_;
  std::optional<std::int64_t> first_;
  std::optional<std::int64_t> last_of_earlier_attempts_;
  bool updates_are_noted_ = false;
  // Of this attempt:
  std::optional<std::int64_t> latest_;
  std::optional<std::int64_t> highest_;
  std::optional<std::int64_t> highest_updated_;
  CallCounter visits_;
};

}  // namespace tensortap::detail
