#include "planner.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensortap/detail/glob.h"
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

/// A filter may give the tensor's name, `grad/fc.weight`, or the parameter's, `fc.weight`.
Encoding encoding_for(std::string_view name, const std::vector<CompressionRule>& rules) {
  const std::string_view bare = name.substr(name.find('/') + 1);
  const auto rule = std::ranges::find_if(rules, [&](const CompressionRule& candidate) {
    return glob_match_any(candidate.param_filter, name) ||
           glob_match_any(candidate.param_filter, bare);
  });
  return rule == rules.end() ? Encoding::raw : rule->format;
}

ListenerSet& set_for(Route& route, ListenerType type) noexcept {
  switch (type) {
    case ListenerType::stats:
    case ListenerType::norm:
      return route.stats;
    case ListenerType::histogram:
      return route.histogram;
    case ListenerType::custom:
      return route.custom;
    default:
      return route.whole;
  }
}

}  // namespace

ListenerSet Plan::due(std::int64_t step, std::string_view mode) const noexcept {
  ListenerSet set = 0;
  for (std::size_t index = 0; enabled && index < listeners.size(); ++index) {
    if (is_due(listeners[index], step, mode)) set |= only(index);
  }
  return set;
}

bool Plan::may_want(ListenerSet due, std::string_view prefix) const noexcept {
  for (std::size_t index = 0; index < listeners.size(); ++index) {
    if ((due & only(index)) == 0) continue;
    for (const std::string_view pattern : listeners[index].patterns) {
      const std::string_view literal = pattern.substr(0, pattern.find_first_of("*?["));
      const bool open_ended = literal.size() < pattern.size();
      if (literal.starts_with(prefix) || (open_ended && prefix.starts_with(literal))) return true;
    }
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
            .compression = settings.compression};
  std::ranges::copy(settings.listeners, std::back_inserter(plan.listeners));
  if (plan.listeners.size() > max_listeners) {
    throw BadValueError(
        fmt::format("{} listeners are more than the limit of {}. Join their patterns.",
                    plan.listeners.size(), max_listeners));
  }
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

Route Planner::make_route(Site& site, const Plan& plan) {
  Route route;
  route.plan = &plan;
  route.encoding = encoding_for(site.name, plan.compression);
  for (std::size_t index = 0; index < plan.listeners.size(); ++index) {
    const ListenerSpec& listener = plan.listeners[index];
    if (!glob_match_any(listener.patterns, site.name) ||
        glob_match_any(listener.exclude, site.name)) {
      continue;
    }
    if (listener.type != ListenerType::custom) {
      const Output output{
          .type = listener.type,
          .target = listener.name.empty() ? &site : site_under(listener, site.name),
          .total = listener.type == ListenerType::norm ? site_under(listener, "__all__") : nullptr};
      if (output.target == nullptr) continue;
      const auto same = std::ranges::find_if(route.outputs, [&](const Output& other) {
        return other.type == output.type && other.target == output.target;
      });
      (same != route.outputs.end() ? *same : route.outputs.emplace_back(output)).listeners |=
          only(index);
    }
    set_for(route, listener.type) |= only(index);
  }
  return route;
}

}  // namespace tensortap::detail
