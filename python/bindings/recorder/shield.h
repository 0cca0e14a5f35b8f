#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "tensortap/capture/engine.h"

namespace tensortap::bindings {

/// Inside a `catch`: describes the exception in one line. One that is meant for the trainer, as
/// KeyboardInterrupt is, gives an empty text and is raised again once Python code runs.
std::string describe_failure();

/// Inside a `catch`: turns the exception into a warning.
void report_failure(detail::Engine& engine) noexcept;

/// Runs `work` inside a hook, where nothing may raise into the trainer.
template <typename Work>
void shield(detail::Engine& engine, const Work& work) noexcept {
  try {
    work();
  } catch (...) {
    report_failure(engine);
  }
}

}  // namespace tensortap::bindings
