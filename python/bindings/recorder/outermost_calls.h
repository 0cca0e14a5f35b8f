#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "tensortap/capture/engine.h"

namespace tensortap::bindings {

/// Tells the Python `watcher` when a thread calls a module of its model, and when that returns.
/// The interceptor leaves out the calls that are made inside another.
class OutermostCalls {
 public:
  OutermostCalls(std::shared_ptr<detail::Engine> engine, nanobind::handle watcher);

  /// Whether the interceptor has this thread inside a call.
  [[nodiscard]] bool under_way() const noexcept;
  /// For the interceptor, which calls them in pairs.
  void begin(nanobind::handle module) noexcept;
  void end(nanobind::handle module) noexcept;
  /// For forward hooks, whose calls the watcher must pair by itself.
  void tell(bool entering, nanobind::handle module) const noexcept;

  /// Waits until `changing_step` is over, since a tensor would be missed between two steps.
  void await_step() const noexcept;
  /// Lets go of the watcher, which the collector cannot see from here.
  void clear() noexcept;

  /// Set by the watcher while it changes steps under other threads' calls.
  bool changing_step = false;

 private:
  std::shared_ptr<detail::Engine> engine_;
  nanobind::object enter_;
  nanobind::object leave_;
  nanobind::object await_step_;
};

}  // namespace tensortap::bindings
