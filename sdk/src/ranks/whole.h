#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ranks/coverage.h"
#include "ranks/rank_reach.h"
#include "tensortap/error.h"

namespace tensortap::detail {

/// What becomes of a step at which the ranks' records make no whole.
enum class Incomplete : std::uint8_t {
  fails,
  /// It is left out if a shard is still to come or retention has removed it, and else fails.
  fails_if_lost,
  is_left_out,
};

/// What one record adds to the tensor that the ranks hold together.
template <typename Value>
struct Portion {
  std::uint32_t call = 0;
  Coverage::Claim claim;
  const Share* share = nullptr;
  Value value;
};

/// Puts the ranks' records together, step by step and call by call, with replicas counted once.
/// A `Sum` gathers one call. It has the type `Value`, `add(portion)`, and a static
/// `agree(a, b, tolerance)` that compares two values.
template <typename Sum>
class Whole {
 public:
  using Value = Sum::Value;
  using Calls = std::vector<std::pair<std::uint32_t, Sum>>;

  /// `attempts` are all that will be added, and sorted.
  Whole(const std::filesystem::path& run, std::span<const AttemptId> attempts)
      : reach_(run, attempts), coverage_(reach_.rank_count()) {}

  /// Go from the lowest rank up, since the first replica is the one that counts.
  void begin_rank(int rank) {
    rank_ = rank;
    coverage_.begin_rank(rank);
  }
  const Share& share(std::string_view name, std::string_view attributes) {
    return coverage_.share(name, attributes);
  }
  /// `share` came from the function above. `finish_step` must follow the step's last record.
  void add(std::string_view name, std::uint32_t call, const Share& share, Value value) {
    if (share.outside_mesh) return;
    pending_.push_back({call, coverage_.claim(name, call, share), &share, std::move(value)});
    claims_.push_back(pending_.back().claim);
  }

  void finish_step(std::int64_t step) {
    if (pending_.empty()) return;
    reach_.note(rank_, step);
    next_ = slots_.try_emplace(next_, step);
    Slot& slot = (next_++)->second;
    const std::vector<bool>& counts = coverage_.admit(slot.state, claims_);
    for (std::size_t i = 0; i < pending_.size(); ++i) {
      Portion<Value>& portion = pending_[i];
      const bool repeats = compare(slot, portion);
      if (!counts[i] || repeats) continue;
      auto sum = std::ranges::lower_bound(slot.calls, portion.call, {}, &Calls::value_type::first);
      if (sum == slot.calls.end() || sum->first != portion.call) {
        sum = slot.calls.emplace(sum, portion.call, Sum());
      }
      sum->second.add(std::move(portion));
    }
    pending_.clear();
    claims_.clear();
  }

  /// Calls `visit(step, calls)` in step order. Returns why replicas' steps were left out, if any.
  template <typename Visit>
  std::string for_each_step(Incomplete incomplete, const Visit& visit) {
    std::string problem;
    for (auto& [step, slot] : slots_) {
      const auto& lack = coverage_.lack(slot.state);
      if (slot.mismatch) {
        if (problem.empty()) problem = coverage_.describe(*slot.mismatch, step);
        if (incomplete != Incomplete::is_left_out) throw Error(problem);
      } else if (!lack) {
        visit(step, slot.calls);
      } else if (incomplete == Incomplete::fails) {
        lack->raise(step);
      } else if (incomplete == Incomplete::fails_if_lost && reach_.has_lost(lack->ranks, step)) {
        lack->raise(step, ", or leave the step out with start and stop");
      }
    }
    return problem;
  }

 private:
  /// The first record that was met of a part, or of a group of peers.
  struct Witness {
    std::pair<std::int64_t, std::uint32_t> of;
    int rank = 0;
    Value value;
  };
  struct Slot {
    Coverage::State state;
    Calls calls;
    std::vector<Witness> witnesses;  // sorted
    std::optional<Coverage::Mismatch> mismatch;
  };

  /// Holds a record against another rank's that should be the same, or may be. Returns whether it
  /// only repeats that one.
  bool compare(Slot& slot, const Portion<Value>& portion) const {
    constexpr double rounding = 1e-5;
    const Coverage::Claim& claim = portion.claim;
    const std::optional<int>& peers = portion.share->peers;
    if (claim.part ? !claim.must_agree : !peers) return false;
    const std::pair<std::int64_t, std::uint32_t> of(
        claim.part ? static_cast<std::int64_t>(*claim.part) : -1 - peers.value_or(0), portion.call);
    const auto witness = std::ranges::lower_bound(slot.witnesses, of, {}, &Witness::of);
    if (witness == slot.witnesses.end() || witness->of != of) {
      slot.witnesses.insert(witness, {of, rank_, portion.value});
      return false;
    }
    if (witness->rank == rank_) return false;
    const bool agrees = Sum::agree(witness->value, portion.value, claim.part ? rounding : 0);
    if (!agrees && claim.part && !slot.mismatch) {
      slot.mismatch = Coverage::Mismatch{claim.tensor, witness->rank, rank_};
    }
    return agrees;
  }

  RankReach reach_;
  Coverage coverage_;
  int rank_ = 0;
  std::map<std::int64_t, Slot> slots_;
  std::map<std::int64_t, Slot>::iterator next_ = slots_.end();  // the likeliest place of a step
  std::vector<Portion<Value>> pending_;
  std::vector<Coverage::Claim> claims_;
};

}  // namespace tensortap::detail
