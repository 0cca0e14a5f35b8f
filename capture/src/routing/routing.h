#pragma once

#include <atomic>
#include <span>

#include "routing/custom_listeners.h"
#include "routing/name_survey.h"
#include "routing/planner.h"
#include "routing/site_table.h"
#include "routing/step_stack.h"
#include "routing/training_steps.h"
#include "tensortap/capture/host.h"
#include "text_table.h"
#include "warnings.h"

namespace tensortap::detail {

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
  std::atomic<bool> compiled = false;  ///< see Router::note_compiled
};

}  // namespace tensortap::detail
