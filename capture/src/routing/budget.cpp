#include "routing/budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>

#include "reducers/emitter.h"

namespace tensortap::detail {
namespace {

// Each listener may save the allowance of this much time, so that a hiccup costs it no step.
constexpr Allowances::Seconds saved_time{0.5};
// Listeners get this part of the allowance even if logged values take it all.
constexpr double least_share = 0.1;

thread_local const Budget::Payer* metering = nullptr;

std::size_t lowest(ListenerSet set) { return static_cast<std::size_t>(std::countr_zero(set)); }

}  // namespace

std::optional<Budget::Payer> Budget::payer() noexcept {
  return metering != nullptr ? std::optional(*metering) : std::nullopt;
}

void Budget::Meter::start(Budget& budget, const Plan& plan, ListenerSet listeners) noexcept {
  // A mode's first step pays for what is done only once.
  if (metering != nullptr || budget.steps_.is_discovery_step()) return;
  payer_ = {&budget, &plan, listeners};
  metering = &payer_;
  began_ = Clock::now();
}

void Budget::Meter::stop() noexcept {
  metering = nullptr;
  // A listener that forks ends up here in the child, where the lock may be held for ever.
  if (payer_.budget->steps_.token() != 0 || payer_.listeners == 0) {
    payer_.charge(Clock::now() - began_);
  }
}

void Budget::charge(const Plan& plan, ListenerSet listeners, Seconds time) noexcept {
  const std::scoped_lock lock(mutex_);
  spent_ += time;
  const auto accounts = accounts_.find(&plan);
  if (listeners == 0 || accounts == accounts_.end()) {
    shared_ += time;
    return;
  }
  for (ListenerSet left = listeners; left != 0; left &= left - 1) {
    allowances_.spend(accounts->second[lowest(left)], time / std::popcount(listeners));
  }
}

const std::vector<std::size_t>& Budget::accounts_of(const Plan& plan) {
  if (const auto known = accounts_.find(&plan); known != accounts_.end()) return known->second;
  std::vector<std::size_t> accounts;
  for (std::size_t index = 0; index < plan.listeners.size(); ++index) {
    ListenerSpec owner = plan.listeners[index];
    // Norms of one name add up to one total, so they sit out together.
    if (owner.type == ListenerType::norm) owner = {.type = owner.type, .name = owner.name};
    // Custom listeners may have like options, but each has the same place in every plan.
    if (owner.type == ListenerType::custom) owner = {.start = static_cast<std::int64_t>(index)};
    auto known = std::ranges::find(owners_, owner);
    if (known == owners_.end()) {
      known = owners_.insert(known, owner);
      allowances_.open(plan.max_overhead.value_or(0) * saved_time);
    }
    accounts.push_back(static_cast<std::size_t>(known - owners_.begin()));
  }
  return accounts_[&plan] = std::move(accounts);
}

void Budget::earn(double fraction) {
  const Clock::time_point now = Clock::now();
  const Seconds training = now - std::exchange(earned_until_, now) - std::exchange(spent_, {});
  const Seconds allowance = fraction * std::max(training, Seconds::zero());
  allowances_.earn(std::max(allowance - std::exchange(shared_, {}), least_share * allowance),
                   fraction * saved_time);
}

void Budget::begin_step() {
  const Moment moment = steps_.now();
  std::unique_lock lock(mutex_);
  const std::vector<std::size_t>& accounts = accounts_of(*moment.plan);
  earn(moment.plan->max_overhead.value_or(0));
  // A step that is entered again goes on as it began.
  Decision& decision = latest_by_mode_[moment.mode];
  const bool fresh = decision.token != moment.token || decision.plan != moment.plan;
  if (fresh) {
    decision = {.token = moment.token, .plan = moment.plan};
    for (ListenerSet left = moment.due & ~moment.plan->peek; left != 0; left &= left - 1) {
      if (allowances_.overdrawn(accounts[lowest(left)])) decision.skipped |= left & -left;
    }
  }
  const ListenerSet skipped = decision.skipped;
  lock.unlock();
  steps_.skip(skipped);
  if (fresh) count_step(moment, skipped);
}

// What a listener stores for a whole step has no tensor to be counted with.
void Budget::count_step(const Moment& moment, ListenerSet skipped) {
  std::set<std::string> names;
  for (ListenerSet left = skipped; left != 0; left &= left - 1) {
    const ListenerSpec& listener = moment.plan->listeners[lowest(left)];
    if (listener.type == ListenerType::norm) names.insert(listener.name + "/__all__");
    if (listener.type != ListenerType::custom) continue;
    names.insert(listener.name.empty() ? fmt::format("listener {}", lowest(left)) : listener.name);
  }
  for (const std::string& name : names) {
    if (Site* site = sites_.find_or_add(name).site) {
      sender_.give_up(*site, {.step = moment.step, .mode = moment.mode}, wire::Reason::over_budget);
    }
  }
}

bool Budget::count_skipped(Site& site, const Moment& moment, Take take) {
  const ListenerSet skipped = steps_.skipped();
  const Route& route = planner_.route(site, *moment.plan);
  if (((route.whole | route.reduced) & skipped) == 0) return false;
  // A gradient's partial sums would have been reduced to one record.
  const bool repeat = take.provisional && site.skipped_token.exchange(moment.token) == moment.token;
  const ListenerSet lasting = ~moment.plan->windows;
  bool counted = false;
  for (const Output& output : route.outputs) {
    const std::uint8_t want = want_of(output);
    if ((want & take.only) == 0 || (repeat && want != want_whole)) continue;
    const ListenerSet absent = output.listeners & skipped;
    ListenerSet present = output.listeners & moment.due & ~skipped;
    if ((absent & lasting) != 0) present &= lasting;  // the window is no substitute
    if (absent == 0 || present != 0) continue;
    sender_.give_up(*output.target, {.step = moment.step, .mode = moment.mode, .kind = output.kind},
                    wire::Reason::over_budget);
    counted = true;
  }
  return counted;
}

void Budget::prepare_and_take(Site& site, Take take, const std::function<void()>& work) {
  const Moment moment = steps_.now();
  const Route& route = planner_.route(site, *moment.plan);
  const ListenerSet present = route.listeners() & moment.due & ~steps_.skipped();
  if (present == 0) {
    count_skipped(site, moment, take);
    return;
  }
  const Meter meter(*this, *moment.plan, present);
  work();
}

}  // namespace tensortap::detail
