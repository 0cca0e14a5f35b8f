#include "tensortap/capture/router.h"

#include <fmt/format.h>

#include <bit>

#include "gpu/captured_graph.h"
#include "lifecycle/attempts.h"
#include "routing/patterns.h"
#include "routing/routing.h"

namespace tensortap::detail {

Site* Router::site(std::string_view name) noexcept {
  if (attempts_.is_forked()) return nullptr;
  SiteTable::Found found;
  routing_.warnings.guard("A name is not captured",
                          [&] { found = routing_.sites.find_or_add(name); });
  if (is_refusal(found.refusal) && found.refusal != Outcome::too_many_names) {
    routing_.warnings.once(describe(found.refusal), [&] {
      return fmt::format("'{}' is not captured: {}", name.substr(0, 80), describe(found.refusal));
    });
  }
  return found.site;
}

std::uint8_t Router::wanted(Site& site) noexcept {
  const Moment moment = routing_.moment_for_hooks();
  if (moment.due == 0) return 0;
  unsigned wants = 0;
  routing_.warnings.guard("A name is not captured", [&] {
    const Route& route = routing_.planner.route(site, *moment.plan);
    if ((route.whole & moment.due) != 0) {
      wants |= want_whole;
      if (route.selection != nullptr && attempts_.current().emitter.needs_weights(site, route)) {
        wants |= want_weights;
      }
    }
    if ((route.reduced & moment.due) != 0) wants |= want_reduced;
    if ((route.masked_by_it & moment.due) != 0) wants |= want_mask;
    if ((route.custom & moment.due & routing_.custom.enabled()) != 0) wants |= want_custom;
  });
  return static_cast<std::uint8_t>(wants);
}

bool Router::wanted_past_limit(std::string_view name) const noexcept {
  const Moment moment = routing_.steps.now();
  if (is_refusal(check_name(name))) return false;
  bool wanted = false;
  routing_.warnings.guard("A name is not captured", [&] {
    for (ListenerSet left = moment.due; left != 0 && !wanted; left &= left - 1) {
      wanted =
          selects(moment.plan->listeners[static_cast<std::size_t>(std::countr_zero(left))], name);
    }
  });
  return wanted;
}

bool Router::any_due() const noexcept {
  return routing_.steps.due() != 0 || routing_.steps.is_discovery_step() ||
         routing_.graph != nullptr;
}

bool Router::prefix_is_due(std::string_view prefix, bool by_any_pattern) const noexcept {
  const Moment moment = routing_.moment_for_hooks();
  return moment.plan->may_want(moment.due, prefix, by_any_pattern);
}

bool Router::selected(Site& site) noexcept {
  const Plan& plan = routing_.steps.plan();
  if (!attempts_.is_open() || !plan.enabled) return false;
  ListenerSet listeners = 0;
  routing_.warnings.guard("A name is not captured",
                          [&] { listeners = routing_.planner.route(site, plan).listeners(); });
  return listeners != 0;
}

bool Router::prefix_is_selected(std::string_view prefix) const noexcept {
  const Plan& plan = routing_.steps.plan();
  return plan.enabled && plan.may_want(~ListenerSet{0}, prefix);
}

std::vector<std::string> Router::mask_names() const {
  std::vector<std::string> names;
  for (const ListenerSpec& listener : routing_.steps.plan().listeners) {
    if (!listener.mask.empty()) names.push_back(listener.mask);
  }
  return names;
}

void Router::begin_call(const Site& inputs) noexcept {
  const Moment moment = routing_.steps.now();
  if ((moment.plan->masked & moment.due) == 0) return;
  routing_.warnings.guard("Capture failed", [&] {
    attempts_.current().emitter.call_masks().begin_call(inputs, moment);
  });
}

std::uint64_t Router::step_token() const noexcept {
  return routing_.graph == nullptr ? routing_.steps.token() : routing_.moment_of_any_step().token;
}

std::uint64_t Router::selection_token() const noexcept { return routing_.steps.selection_token(); }

std::uint32_t Router::next_call(Site& site) noexcept {
  if (CapturedGraph* graph = routing_.graph) [[unlikely]] {
    std::uint32_t call = 0;
    routing_.warnings.guard("Capture failed", [&] { call = graph->next_call(site); });
    return call;
  }
  const Moment moment = routing_.steps.now();
  if (moment.token == 0) return 0;
  const std::uint32_t call = site.calls.next(moment.mode, moment.step);
  if ((moment.plan->masked & moment.due) != 0) [[unlikely]] {
    routing_.warnings.guard("Capture failed", [&] {
      attempts_.current().emitter.call_masks().note_call(site, call, moment);
    });
  }
  return call;
}

bool Router::is_discovery_step() const noexcept { return routing_.steps.is_discovery_step(); }

void Router::announce(Site& site, std::string_view dtype,
                      std::span<const std::int64_t> shape) noexcept {
  if (attempts_.is_open()) routing_.survey.announce(site, dtype, shape);
}

void Router::note_compiled() noexcept { routing_.compiled = true; }

}  // namespace tensortap::detail
