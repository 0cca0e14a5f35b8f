#pragma once

#include <atomic>
#include <span>

#include "routing/custom_listeners.h"
#include "routing/name_survey.h"
#include "routing/planner.h"
#include "routing/site_table.h"
#include "steps/step_stack.h"
#include "steps/training_steps.h"
#include "tensortap/capture/host.h"
#include "text_table.h"
#include "warnings.h"

namespace tensortap::detail {

class CapturedGraph;

/// All that a Recorder knows of names, listeners and steps. It outlasts each Attempt.
struct Routing {
  /// Throws BadValueError for bad settings.
  Routing(const Config& config, std::span<const ListenerSpec> listeners, const Host& host)
      : warnings(host.warn), planner(config, listeners, sites, warnings) {}

  Warnings warnings;
  TextTable texts;
  SiteTable sites;
  Planner planner;
  StepStack steps{planner, texts};
  TrainingSteps training;
  CustomListeners custom{warnings};
  NameSurvey survey{warnings};
  std::atomic<bool> compiled = false;                 ///< see Router::note_compiled
  std::atomic<CapturedGraph*> graph = nullptr;        ///< while one is being captured
  std::atomic<const Plan*> plan_for_graph = nullptr;  ///< if that is outside any step

  /// The present one, except that a graph is captured for every step that may replay it.
  [[nodiscard]] Moment moment_for_hooks() const noexcept {
    return graph == nullptr ? steps.now() : moment_of_any_step();
  }
  [[nodiscard]] Moment moment_of_any_step() const noexcept;
};

}  // namespace tensortap::detail
