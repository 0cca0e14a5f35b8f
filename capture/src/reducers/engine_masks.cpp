// The Engine's part in masks.

#include "lifecycle/attempts.h"
#include "routing/routing.h"
#include "tensortap/capture/engine.h"

namespace tensortap::detail {

void Engine::note_input(std::string_view name, std::span<const std::int64_t> shape) noexcept {
  const Moment moment = routing_->steps.now();
  if (!attempts_->is_open() || (moment.plan->masked & moment.due) == 0) return;
  routing_->warnings.guard("Capture failed", [&] {
    attempts_->current().emitter.call_masks().note_input(name, shape, moment);
  });
}

}  // namespace tensortap::detail
