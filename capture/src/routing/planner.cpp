#include "routing/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "routing/patterns.h"
#include "tensortap/core/call_record.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

ListenerSet only(std::size_t listener) noexcept { return ListenerSet{1} << listener; }

bool is_due(const ListenerSpec& listener, std::int64_t step, std::string_view mode) noexcept {
  if (step < listener.start || (listener.stop && step >= *listener.stop)) return false;
  const auto since = static_cast<std::uint64_t>(step) - static_cast<std::uint64_t>(listener.start);
  return since % static_cast<std::uint64_t>(listener.every) == 0 &&
         (listener.modes.empty() ||
          std::ranges::find(listener.modes, mode) != listener.modes.end());
}

/// Whether the default `param_filter` of `selective_grad` takes this name.
bool is_usual_weight(std::string_view name) {
  std::string lower(name);
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::ranges::none_of(
      std::array{"embedding", "norm", "lm_head", "pe_helper"},
      [&](const char* word) { return lower.find(word) != std::string::npos; });
}

/// Whether a name's tensors have the samples of a batch, as parameters and their gradients do not.
bool is_maskable(std::string_view name) {
  return std::ranges::none_of(
      std::array{"param/", "grad/", "final_grad/", "update/", "staleness/", "optim/", "buffer/"},
      [&](const char* prefix) { return name.starts_with(prefix); });
}

}  // namespace

ListenerSet Plan::due(std::int64_t step, std::string_view mode) const noexcept {
  ListenerSet set = 0;
  for (std::size_t index = 0; enabled && index < listeners.size(); ++index) {
    if (is_due(listeners[index], step, mode)) set |= only(index);
  }
  return set;
}

bool Plan::may_want(ListenerSet due, std::string_view prefix, bool by_any_pattern) const noexcept {
  for (std::size_t index = 0; index < listeners.size(); ++index) {
    if ((due & only(index)) == 0) continue;
    if ((masked & only(index)) != 0 && listeners[index].mask.starts_with(prefix)) return true;
    if (may_select(listeners[index], prefix, by_any_pattern)) return true;
  }
  return false;
}

Planner::Planner(const Config& config, std::span<const ListenerSpec> listeners, SiteTable& sites,
                 Warnings& warnings)
    : sites_(sites), warnings_(warnings), settings_(config, listeners) {
  std::ranges::copy_if(listeners, std::back_inserter(custom_),
                       [](const ListenerSpec& spec) { return spec.type == ListenerType::custom; });
  plan("");
}

const Plan& Planner::plan(std::string_view mode) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = plan_by_mode_.find(mode); known != plan_by_mode_.end()) {
    return *known->second;
  }
  const Settings settings = settings_.resolve(mode);
  Plan plan{.enabled = settings.capture_enabled,
            .policy = {.on_full = settings.ring_on_full, .timeout = settings.ring_block_timeout},
            .listeners = custom_,
            .compression = settings.compression,
            .selective_grad = settings.selective_grad};
  std::ranges::copy(settings.listeners, std::back_inserter(plan.listeners));
  if (plan.listeners.size() > max_listeners) {
    throw BadValueError(
        fmt::format("{} listeners are more than the limit of {}. Join their patterns.",
                    plan.listeners.size(), max_listeners));
  }
  for (std::size_t index = 0; index < plan.listeners.size(); ++index) {
    if (plan.listeners[index].type == ListenerType::window) plan.windows |= only(index);
    if (!plan.listeners[index].mask.empty()) plan.masked |= only(index);
  }
  if (peek_ && plan.listeners.size() < max_listeners) {
    plan.peek = only(plan.listeners.size());
    plan.listeners.push_back(*peek_);
  }
  plan.max_overhead = settings.capture_max_overhead;
  plan.fused_stats = settings.gpu_fused_stats;
  plan.async_copy = settings.gpu_async_copy;
  const auto same = std::ranges::find(plans_, plan);
  const Plan& kept = same != plans_.end() ? *same : plans_.emplace_back(std::move(plan));
  plan_by_mode_.emplace(mode, &kept);
  return kept;
}

const Route& Planner::find_route(Site& site, const Plan& plan) {
  const auto key = std::pair<const Plan*, const Site*>(&plan, &site);
  std::unique_lock lock(mutex_);
  auto found = routes_.find(key);
  if (found == routes_.end()) {
    lock.unlock();  // making one may warn
    Route route = make_route(site, plan);
    lock.lock();
    found = routes_.emplace(key, std::move(route)).first;
  }
  site.route.store(&found->second, std::memory_order_release);
  return found->second;
}

Site* Planner::site_under(const ListenerSpec& listener, std::string_view name) {
  const auto found = sites_.find_or_add(fmt::format("{}/{}", listener.name, name));
  if (found.site == nullptr) {
    warnings_.once("refused output", [&] {
      return fmt::format("The listener {:.80} cannot store {:.80}: {}", listener.name, name,
                         describe(found.refusal));
    });
  }
  return found.site;
}

bool Planner::passes(const ParamFilter& filter, std::string_view name) {
  try {
    return filter.matches(name);
  } catch (const std::exception& error) {
    warnings_.once(filter.predicate, [&] {
      return fmt::format("A param_filter failed on {}, so its rule is not applied there: {}", name,
                         error.what());
    });
    return false;
  }
}

void Planner::choose_what_to_keep(const Site& site, Route& route) {
  for (const CompressionRule& rule : route.plan->compression) {
    if (!passes(rule.param_filter, site.name)) continue;
    route.encoding = rule.format;
    break;
  }
  if (!site.name.starts_with("grad/")) return;
  for (const SelectiveGradRule& rule : route.plan->selective_grad) {
    const ParamFilter& filter = rule.param_filter;
    if (filter.empty() ? !is_usual_weight(site.name) : !passes(filter, site.name)) continue;
    route.mask = sites_.find_or_add("mask/" + site.name).site;
    if (route.mask != nullptr) route.selection = &rule;
    break;
  }
}

Excerpt Planner::excerpt_for(const ListenerSpec& listener, const Site& site) {
  if (site.name.starts_with(call_prefix)) return {};
  const bool masked = !listener.mask.empty() && is_maskable(site.name);
  return {.index = BasicIndex(listener.index),
          .mask = masked ? sites_.find_or_add(listener.mask).site : nullptr};
}

const Site* Planner::counted_by(const Site& site) {
  for (const std::string_view family : {"act", "input"}) {
    const std::string gradients = fmt::format("{}_grad/", family);
    if (!site.name.starts_with(gradients)) continue;
    const auto value =
        sites_.find_or_add(fmt::format("{}/{}", family, site.name.substr(gradients.size())));
    if (value.site != nullptr) return value.site;
  }
  return &site;
}

Route Planner::make_route(Site& site, const Plan& plan) {
  Route route;
  route.plan = &plan;
  route.counted_by = plan.masked != 0 ? counted_by(site) : &site;
  choose_what_to_keep(site, route);
  // Left off the list of names, since no pattern can choose it.
  if (site.name.starts_with(call_prefix)) site.announced = true;
  for (std::size_t index = 0; index < plan.listeners.size(); ++index) {
    const ListenerSpec& listener = plan.listeners[index];
    if (listener.mask == site.name) route.masked_by_it |= only(index);
    if (!selects(listener, site.name)) continue;
    if (listener.type == ListenerType::custom) {
      route.custom |= only(index);
    } else if (Site* target = listener.name.empty() ? &site : site_under(listener, site.name)) {
      const bool is_norm = listener.type == ListenerType::norm;
      Site* total = is_norm ? site_under(listener, "__all__") : nullptr;
      if (is_norm && total == nullptr) continue;
      route.add(listener, only(index), excerpt_for(listener, site), *target, total);
    }
  }
  return route;
}

}  // namespace tensortap::detail
