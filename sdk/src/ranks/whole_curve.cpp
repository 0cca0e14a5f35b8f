#include "ranks/whole_curve.h"

#include <cmath>
#include <map>

#include "history/step_lookup.h"
#include "ranks/portions.h"
#include "tensortap/core/tensor_role.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap::detail {
namespace {

double number_of(const Stats& one) noexcept {
  if (one.nan > 0) return std::numeric_limits<double>::quiet_NaN();
  if (one.posinf + one.neginf > 0) return one.posinf > 0 ? HUGE_VAL : -HUGE_VAL;
  return one.min;
}

/// One call's portions from all ranks.
struct WholeCall {
  std::uint32_t call = 0;
  std::int64_t tensor = 0;
  bool several_tensors = false;
  Stats stats;

  void add(const Portion& portion) {
    if (!portion.norm) {
      several_tensors = several_tensors || portion.claim.tensor != tensor;
      return stats.merge(portion.stats);
    }
    const double a = number_of(stats);
    const double b = number_of(portion.stats);
    // hypot would let an infinity hide a NaN.
    stats = stats_of_number(std::isnan(a + b) ? a + b : std::hypot(a, b));
  }
};

class WholeCurve {
 public:
  WholeCurve(const RunView& run, std::span<const Stint> stints, Selection selection,
             Reading reading)
      : run_(run) {
    for (const Stint& stint : stints) {
      if (!ranks_.contains(stint.id.rank)) coverage_.begin_rank(stint.id.rank);
      Reach& reach = ranks_.try_emplace(stint.id.rank, Reach{.latest = stint.id}).first->second;
      AttemptView view(run.path(), stint.id);
      selection.steps = stint.steps;
      read_portions(view, selection, reading, coverage_, [&](std::span<const Portion> portions) {
        reach.last_step = std::max(reach.last_step, portions.front().step);
        add(portions);
      });
      note_removed(view, reach);
    }
  }

  /// Calls `visit(step, calls)` in step order.
  template <typename Visit>
  void for_each_step(Incomplete incomplete, const Visit& visit) {
    for (const auto& [step, slot] : slots_) {
      const auto& lack = coverage_.lack(slot.state);
      if (!lack) {
        visit(step, slot.calls);
      } else if (incomplete == Incomplete::fails) {
        lack->raise(step);
      } else if (incomplete == Incomplete::fails_if_lost && is_lost(*lack, step)) {
        lack->raise(step, ", or leave the step out with start and stop");
      }
    }
  }

 private:
  struct Slot {
    Coverage::State state;
    std::vector<WholeCall> calls;
  };
  /// How far one rank's records go.
  struct Reach {
    AttemptId latest;
    std::int64_t last_step = std::numeric_limits<std::int64_t>::min();
    StepRange removed = StepRange::none();
    std::optional<bool> running{};
  };

  void add(std::span<const Portion> portions) {
    next_ = slots_.try_emplace(next_, portions.front().step);
    Slot& slot = (next_++)->second;
    claims_.clear();
    for (const Portion& portion : portions) claims_.push_back(portion.claim);
    const std::vector<bool>& counts = coverage_.admit(slot.state, claims_);
    for (std::size_t i = 0; i < portions.size(); ++i) {
      if (!counts[i]) continue;
      const Portion& portion = portions[i];
      const auto same = std::ranges::lower_bound(slot.calls, portion.call, {}, &WholeCall::call);
      if (same != slot.calls.end() && same->call == portion.call) {
        same->add(portion);
      } else {
        slot.calls.insert(same, {portion.call, portion.claim.tensor, false, portion.stats});
      }
    }
  }

  static void note_removed(const AttemptView& view, Reach& reach) {
    const auto ledger = view.ledger();
    for (const auto& entries : ledger->entries) {
      for (const LedgerEntry& entry : entries) {
        if (entry.state == SegmentState::expired || entry.commit.has(Commit::thinned)) {
          reach.removed.include(entry.commit.steps);
        }
      }
    }
  }

  bool is_lost(const Coverage::Lack& lack, std::int64_t step) {
    const auto has_lost = [&](int rank) {
      const auto known = ranks_.find(rank);
      if (known == ranks_.end()) return true;
      Reach& reach = known->second;
      if (reach.removed.holds(step)) return false;
      if (!reach.running) {
        reach.running = read_status(run_.path(), reach.latest).state == RunState::running;
      }
      return !*reach.running || step < reach.last_step;
    };
    return lack.ranks.empty() || std::ranges::any_of(lack.ranks, has_lost);
  }

  const RunView& run_;
  Coverage coverage_;
  std::map<int, Reach> ranks_;
  std::map<std::int64_t, Slot> slots_;
  std::map<std::int64_t, Slot>::iterator next_ = slots_.end();  // the likeliest place of a step
  std::vector<Coverage::Claim> claims_;
};

}  // namespace

StepValues<Stats> whole_stats(const RunView& run, std::span<const Stint> stints,
                              const Selection& selection, Incomplete incomplete) {
  StepValues<Stats> result;
  WholeCurve(run, stints, selection, Reading::statistics)
      .for_each_step(incomplete, [&](std::int64_t step, std::span<const WholeCall> calls) {
        Stats total = calls.front().stats;
        for (const WholeCall& call : calls.subspan(1)) total.merge(call.stats);
        result.add(step, total);
      });
  return result;
}

StepValues<double> whole_numbers(const RunView& run, std::span<const Stint> stints,
                                 const Selection& selection, Incomplete incomplete) {
  StepValues<double> result;
  WholeCurve(run, stints, selection, Reading::numbers)
      .for_each_step(incomplete, [&](std::int64_t step, std::span<const WholeCall> calls) {
        if (calls.back().several_tensors) throw_different_data(selection.name.value_or(""), step);
        if (calls.back().stats.count == 1) result.add(step, number_of(calls.back().stats));
      });
  return result;
}

}  // namespace tensortap::detail
