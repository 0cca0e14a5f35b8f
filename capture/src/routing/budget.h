#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "routing/allowances.h"
#include "routing/planner.h"
#include "steps/step_stack.h"
#include "tensortap/capture/taker.h"
#include "tensortap/core/clock.h"
#include "transport/sender.h"

namespace tensortap::detail {

/// Keeps capture within `capture.max_overhead`, by making listeners sit out whole steps. Hooks
/// still offer those listeners their tensors, so that each missing record is counted. Any thread
/// may call it.
class Budget {
 public:
  /// Those who pay for some time.
  struct Payer {
    Budget* budget = nullptr;
    const Plan* plan = nullptr;
    ListenerSet listeners = 0;

    void charge(Allowances::Seconds time) const noexcept { budget->charge(*plan, listeners, time); }
  };
  /// That of this thread's Meter, if one is running.
  static std::optional<Payer> payer() noexcept;

  /// Charges its own lifetime to `listeners` in equal parts or, if there are none, to all. It
  /// reads no clock without a budget, or inside another Meter.
  class Meter {
   public:
    Meter(Budget& budget, const Plan& plan, ListenerSet listeners) noexcept {
      if (plan.max_overhead) [[unlikely]]
        start(budget, plan, listeners);
    }
    Meter(const Meter&) = delete;
    Meter& operator=(const Meter&) = delete;
    ~Meter() {
      if (payer_.budget != nullptr) [[unlikely]]
        stop();
    }

   private:
    void start(Budget& budget, const Plan& plan, ListenerSet listeners) noexcept;
    void stop() noexcept;

    Payer payer_;
    Clock::time_point began_;
  };

  Budget(Planner& planner, SiteTable& sites, StepStack& steps, Sender& sender)
      : planner_(planner), sites_(sites), steps_(steps), sender_(sender) {}

  // The rest is for steps with a budget.

  /// Decides who sits out the step that has just begun.
  void begin_step();

  /// Counts what `take` would have given those who sit out, and has `serve(moment, take)` serve the
  /// others, once for each kind of work.
  template <typename Serve>
  Outcome take(Site& site, Moment moment, Take take, const Serve& serve) {
    const Route& route = planner_.route(site, *moment.plan);
    Outcome outcome = count_skipped(site, moment, take) ? Outcome::dropped : Outcome::skipped;
    moment.due &= ~steps_.skipped();
    const auto serve_part = [&](Want want, ListenerSet listeners) {
      Moment thinned = moment;
      thinned.due &= listeners;
      if ((take.only & want) == 0 || thinned.due == 0) return;
      const Meter meter(*this, *moment.plan, thinned.due);
      Take part = take;
      part.only = want;
      const Outcome next = serve(thinned, part);
      if (outcome != Outcome::dropped && next != Outcome::skipped) outcome = next;
    };
    serve_part(want_mask, route.masked_by_it);
    serve_part(want_whole, route.whole);
    for (const ListenerSet group : route.work_groups) serve_part(want_reduced, group);
    serve_part(want_custom, route.custom);
    return outcome;
  }

  /// See Taker::prepare_and_take.
  void prepare_and_take(Site& site, Take take, const std::function<void()>& work);

 private:
  using Seconds = Allowances::Seconds;
  struct Decision {
    std::uint64_t token = 0;
    const Plan* plan = nullptr;
    ListenerSet skipped = 0;
  };

  void charge(const Plan& plan, ListenerSet listeners, Seconds time) noexcept;
  const std::vector<std::size_t>& accounts_of(const Plan& plan);
  void earn(double fraction);
  bool count_skipped(Site& site, const Moment& moment, Take take);
  void count_step(const Moment& moment, ListenerSet skipped);

  Planner& planner_;
  SiteTable& sites_;
  StepStack& steps_;
  Sender& sender_;

  std::mutex mutex_;
  Allowances allowances_;
  std::vector<ListenerSpec> owners_;  ///< by account
  std::map<const Plan*, std::vector<std::size_t>> accounts_;
  std::map<std::uint32_t, Decision> latest_by_mode_;
  Clock::time_point earned_until_ = Clock::now();
  Seconds spent_{};   ///< since then
  Seconds shared_{};  ///< the part of that which no listener can save
};

}  // namespace tensortap::detail
