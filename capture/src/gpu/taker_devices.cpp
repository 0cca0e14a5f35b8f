// The Taker's part in tensors on a GPU: which of them can be served without waiting.

#include <fmt/format.h>

#include "lifecycle/attempts.h"
#include "routing/routing.h"
#include "tensortap/capture/taker.h"

namespace tensortap::detail {
namespace {

bool can_stay(const DeviceTensor& tensor) noexcept {
  // An empty tensor's copy waits for nothing, and no operator reads packed float4.
  return tensor.dense && tensor.shape.size() <= max_dimensions &&
         tensor.dtype != DType::float4_e2m1fn_x2 &&
         TensorView{.shape = tensor.shape}.element_count() != 0;
}

bool copies_without_waiting(const DeviceTensor& tensor, const Plan& plan) noexcept {
  return plan.async_copy || TensorView{.shape = tensor.shape}.element_count() == 1;
}

Source source_of(DeviceTensor& tensor) noexcept {
  return {.shape = tensor.shape,
          .values = {.dtype = tensor.dtype, .shape = tensor.shape},
          .device = &tensor};
}

void warn_of_graph(Warnings& warnings, std::string_view name) noexcept {
  warnings.once("graph", [&] {
    return fmt::format(
        "{} is not captured, because a CUDA graph is being captured and its replays run no hooks. "
        "Such tensors are counted as dropped here, and replays record nothing. Run the steps that "
        "you want to see without the graph.",
        name);
  });
}

}  // namespace

bool Taker::take_on_device(Site& site, DeviceTensor& tensor, Take take) noexcept {
  const Moment moment = routing_.steps.now();
  if (!attempts_.is_open() || moment.token == 0) return true;
  bool served = true;
  routing_.warnings.guard("Capture failed", [&] {
    if (tensor.engine->capturing()) {
      attempts_.current().emitter.give_up(site, moment, take, wire::Reason::cuda_graph);
      return warn_of_graph(routing_.warnings, site.name);
    }
    attempts_.current().devices.poll();
    const Route& route = routing_.planner.route(site, *moment.plan);
    const auto wants = [&](Want want, ListenerSet listeners) {
      return (take.only & want) != 0 && (listeners & moment.due & ~routing_.steps.skipped()) != 0;
    };
    // Once the values must come over anyway, the host serves every listener.
    served = can_stay(tensor) && !wants(want_reduced, route.reduced & route.need_host) &&
             !wants(want_whole, route.whole & route.need_host) &&
             !wants(want_mask, route.masked_by_it) && !wants(want_custom, route.custom) &&
             (!wants(want_whole, route.whole) ||
              (route.selection == nullptr && copies_without_waiting(tensor, *moment.plan)));
    if (served) take_source(site, source_of(tensor), moment, take);
  });
  return served;
}

std::optional<Outcome> Taker::log_on_device(std::string_view name, DeviceTensor& value,
                                            std::optional<std::int64_t> step) noexcept {
  if (!attempts_.is_open()) return attempts_.outcome_when_not_open();
  std::optional<Outcome> outcome = Outcome::dropped;
  routing_.warnings.guard("Capture failed", [&] {
    const Plan& plan = routing_.steps.plan();
    const bool capturing = value.engine->capturing();
    if (plan.enabled && !capturing && !(can_stay(value) && copies_without_waiting(value, plan))) {
      outcome.reset();
      return;
    }
    outcome = log_with(name, step, [&](Site& site, const Moment& moment) {
      if (!capturing) {
        attempts_.current().devices.poll();
        return attempts_.current().emitter.log(site, source_of(value), moment);
      }
      warn_of_graph(routing_.warnings, name);
      return attempts_.current().sender.give_up(site, {.step = moment.step, .mode = moment.mode},
                                                wire::Reason::cuda_graph);
    });
  });
  return outcome;
}

}  // namespace tensortap::detail
