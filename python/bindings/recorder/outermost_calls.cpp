#include "outermost_calls.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "pytorch.h"
#include "shield.h"

namespace tensortap::bindings {
namespace {

/// One for each watched model that this thread is inside.
thread_local std::vector<const OutermostCalls*> entered_models;

}  // namespace

OutermostCalls::OutermostCalls(std::shared_ptr<detail::Engine> engine, nb::handle watcher)
    : engine_(std::move(engine)),
      enter_(watcher.attr("enter")),
      leave_(watcher.attr("leave")),
      await_step_(watcher.attr("await_step")) {}

bool OutermostCalls::under_way() const noexcept {
  return std::ranges::find(entered_models, this) != entered_models.end();
}

void OutermostCalls::begin(nb::handle module) noexcept {
  shield(*engine_, [&] { entered_models.push_back(this); });
  tell(true, module);
}

void OutermostCalls::end(nb::handle module) noexcept {
  tell(false, module);
  std::erase(entered_models, this);
}

void OutermostCalls::tell(bool entering, nb::handle module) const noexcept {
  // A copy, since the watcher may be detached from inside the call.
  if (const nb::object action = entering ? enter_ : leave_) {
    shield(*engine_, [&] { call_uncompiled(action, module); });
  }
}

void OutermostCalls::await_step() const noexcept {
  if (const nb::object wait = await_step_) shield(*engine_, [&] { call_uncompiled(wait); });
}

void OutermostCalls::clear() noexcept {
  enter_.reset();
  leave_.reset();
  await_step_.reset();
}

}  // namespace tensortap::bindings
