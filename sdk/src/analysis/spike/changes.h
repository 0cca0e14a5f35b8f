#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/step_reader.h"
#include "tensortap/diagnose.h"

namespace tensortap::detail {

/// A change, with what it takes to tell a cause from its effects.
struct Clue : Diagnosis::Change {
  Family family = Family::other;
  bool is_loss = false;
  bool lasting = false;
  std::int64_t previous_step = 0;  ///< the name's last record before it began
  /// How many calls the step had, if not all of them were high.
  std::optional<std::uint32_t> among_calls{};

  [[nodiscard]] bool rose() const noexcept { return deviations > 0; }
  /// Up or down: at least 1.
  [[nodiscard]] double factor() const noexcept;
};

/// What left its own recent range on one rank, by one step.
struct Changes {
  Query query;  ///< the rank and the mode
  std::int64_t step = 0;
  StepTensors tensors{};      ///< of that step
  std::vector<Clue> clues{};  ///< by the step at which they began, then in the order of execution
  std::optional<Clue> updates{};  ///< how far all the parameters moved in a step
  std::vector<Family> judged{};   ///< of each name that had enough history
  std::string first_output{};     ///< the earliest of the forward pass among those

  [[nodiscard]] std::vector<Diagnosis::Change> changed() const {
    return {clues.begin(), clues.end()};
  }
  /// Of what belongs to this rank alone. Gradients and parameters are the same on all.
  [[nodiscard]] double strength() const;
};

/// Looks back 300 steps, and in coarser strides as far as `first_step` for a name that is recorded
/// seldom, or until it finds where the name `spike` began to change.
Changes find_changes(StepReader& steps, const Query& query, std::int64_t step,
                     std::int64_t first_step, std::string_view spike);

}  // namespace tensortap::detail
