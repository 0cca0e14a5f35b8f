#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "routing/route.h"
#include "routing/site_table.h"
#include "tensortap/settings/settings_stack.h"
#include "transport/back_pressure.h"
#include "warnings.h"

namespace tensortap::detail {

/// The settings that recording needs, as they hold for some steps. Never changes.
struct Plan {
  bool enabled = true;
  FullPolicy policy{};
  /// The custom ones come first, in the order in which they were given.
  std::vector<ListenerSpec> listeners{};
  std::vector<CompressionRule> compression{};
  std::vector<SelectiveGradRule> selective_grad{};
  ListenerSet windows = 0;  ///< the WindowListeners
  ListenerSet peek = 0;     ///< the one that serves `tensortap peek`
  ListenerSet masked = 0;   ///< those with a `mask`
  std::optional<double> max_overhead{};
  bool fused_stats = false;
  bool async_copy = false;

  bool operator==(const Plan&) const = default;

  [[nodiscard]] ListenerSet due(std::int64_t step, std::string_view mode) const noexcept;
  /// Whether one of `due` could select, or have as its mask, a name that starts with `prefix`.
  [[nodiscard]] bool may_want(ListenerSet due, std::string_view prefix,
                              bool by_any_pattern = false) const noexcept;
};

/// Turns settings into Plans, and Plans into each name's Route. It keeps both for good, so their
/// addresses are safe to use without a lock. Any thread may call it.
class Planner {
 public:
  /// Throws BadValueError for bad settings.
  Planner(const Config& config, std::span<const ListenerSpec> listeners, SiteTable& sites,
          Warnings& warnings);

  /// What holds during `mode`'s steps or, for empty text, outside any.
  const Plan& plan(std::string_view mode);

  const Route& route(Site& site, const Plan& plan) {
    const Route* known = site.route.load(std::memory_order_acquire);
    return known != nullptr && known->plan == &plan ? *known : find_route(site, plan);
  }

  /// Runs `use` on the settings, under the lock, and forgets what followed from them.
  template <typename Use>
  auto with_settings(const Use& use) {
    const std::scoped_lock lock(mutex_);
    plan_by_mode_.clear();
    return use(settings_);
  }
  /// Gives later plans one more listener, where there is room, or takes it away.
  void set_peek(std::optional<ListenerSpec> listener) {
    with_settings([&](const SettingsStack&) { peek_ = std::move(listener); });
  }
  /// For when no other thread exists: at set-up, and in a forked child.
  [[nodiscard]] const SettingsStack& settings_unlocked() const noexcept { return settings_; }

 private:
  const Route& find_route(Site& site, const Plan& plan);
  Route make_route(Site& site, const Plan& plan);
  Excerpt excerpt_for(const ListenerSpec& listener, const Site& site);
  const Site* counted_by(const Site& site);
  void choose_what_to_keep(const Site& site, Route& route);
  bool passes(const ParamFilter& filter, std::string_view name);
  Site* site_under(const ListenerSpec& listener, std::string_view name);

  SiteTable& sites_;
  Warnings& warnings_;
  std::vector<ListenerSpec> custom_;

  std::mutex mutex_;
  SettingsStack settings_;
  std::optional<ListenerSpec> peek_;
  std::deque<Plan> plans_;
  std::map<std::string, const Plan*, std::less<>> plan_by_mode_;
  std::map<std::pair<const Plan*, const Site*>, Route> routes_;
};

}  // namespace tensortap::detail
