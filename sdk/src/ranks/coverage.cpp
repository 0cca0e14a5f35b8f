#include "ranks/coverage.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "tensortap/core/tensor_role.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {

void Coverage::Lack::raise(std::int64_t step, std::string_view more_advice) const {
  if (ranks.empty()) {
    throw Error(fmt::format(
        "the ranks shard {} in different ways at step {}, so their records make no one tensor. "
        "Name one rank or one attempt.",
        printable(name), step));
  }
  constexpr std::size_t most_named = 8;
  const auto named = std::span(ranks).first(std::min(ranks.size(), most_named));
  throw Error(fmt::format(
      "{} at step {} lacks the shard of rank{} {}{}. `tensortap status` shows what each rank has "
      "reached "
      "and lost, and capture.ranks which ones record. Name one rank to read its shard{}.",
      printable(name), step, ranks.size() == 1 ? "" : "s", fmt::join(named, ", "),
      named.size() < ranks.size() ? " and more" : "", more_advice));
}

void Coverage::begin_rank(int rank) {
  rank_ = rank;
  moves_.clear();
  claims_.clear();
  shares_.clear();
}

const Share& Coverage::share(std::string_view name, std::string_view attributes) {
  const auto known = shares_.find(attributes);
  if (known != shares_.end()) return known->second;
  return shares_.emplace(attributes, parse_share(name, attributes)).first->second;
}

Coverage::Claim Coverage::claim(std::string_view name, std::uint32_t call, const Share& share) {
  const auto known = claims_.find(std::tuple(&share, call, name));
  if (known != claims_.end()) return known->second;

  const Family family = role_of(name).family;
  const bool state = is_model_state(family);
  Claim claim{.part = std::nullopt, .tensor = -1 - std::int64_t{rank_}};
  if (state || share.shard) {
    const Shard shard = share.shard.value_or(Shard{});
    if (shard.partial) {
      throw Error(fmt::format(
          "{} is a Partial DTensor on rank {}: its values still await a reduction over the ranks, "
          "so the whole was never recorded. Read each rank's part, or leave the name out.",
          printable(name), rank_));
    }
    const auto mesh = state ? std::nullopt : std::optional(shard.ranks.front()[0]);
    const auto [tensor, is_new] =
        tensors_.try_emplace(Key(name, call, shard.layout, mesh), Tensor{parts_, shard});
    if (is_new) parts_ += shard.parts();
    const std::size_t first = tensor->second.first_part;
    std::size_t mesh_size = 1;
    for (const Shard::Axis& axis : shard.mesh) mesh_size *= axis.size;
    // Each rank keeps its own running statistics in a buffer.
    const bool compared = state && family != Family::buffer;
    claim = {.part = first + shard.part(),
             .tensor = static_cast<std::int64_t>(first),
             .must_agree = compared && mesh_size < rank_count_};
  }
  claims_.emplace(std::tuple(&share, call, std::string(name)), claim);
  return claim;
}

const std::vector<bool>& Coverage::admit(State& state, const std::vector<Claim>& claims) {
  const auto [place, is_new] = moves_[state].try_emplace(claims);
  Move& move = place->second;
  if (is_new) {
    std::vector<bool> met = state ? *state : std::vector<bool>();
    met.resize(parts_);
    for (const Claim& claim : claims) {
      move.counts.push_back(!claim.part || !met[*claim.part]);
      if (claim.part) met[*claim.part] = true;
    }
    move.state = std::make_shared<const std::vector<bool>>(std::move(met));
  }
  state = move.state;
  return move.counts;
}

const std::optional<Coverage::Lack>& Coverage::lack(const State& state) {
  const auto [place, is_new] = lacks_.try_emplace(state);
  std::optional<Lack>& found = place->second;
  if (!is_new || !state) return found;
  const Key* previous = nullptr;
  for (const auto& [key, tensor] : tensors_) {
    const auto& [name, call, layout, mesh] = key;
    std::vector<int> missing;
    for (std::size_t part = 0, parts = tensor.sample.parts(); part < parts; ++part) {
      const std::size_t bit = tensor.first_part + part;
      if (bit >= state->size() || !(*state)[bit]) missing.push_back(tensor.sample.holder_of(part));
    }
    if (missing.size() == tensor.sample.parts()) continue;
    const bool conflicts = !mesh && previous != nullptr && std::get<0>(*previous) == name &&
                           std::get<1>(*previous) == call;
    if (conflicts) return found = Lack{name, {}};
    previous = &key;
    std::ranges::sort(missing);
    if (!missing.empty() && !found) found = Lack{name, std::move(missing)};
  }
  return found;
}

std::string Coverage::describe(const Mismatch& mismatch, std::int64_t step) const {
  const auto tensor = std::ranges::find_if(tensors_, [&](const auto& each) {
    return std::cmp_equal(each.second.first_part, mismatch.tensor);
  });
  return fmt::format(
      "{} differs between ranks {} and {} at step {}, so they are not replicas, and nothing says "
      "which part of the whole each one holds. If the job splits it by hand, give `shards=` to "
      "attach. If they should be equal, `tensortap diagnose` finds where they parted. Name one "
      "rank to read its own.",
      printable(std::get<0>(tensor->first)), mismatch.first_rank, mismatch.other_rank, step);
}

void throw_different_data(std::string_view name, std::int64_t step) {
  throw BadValueError(fmt::format(
      "the ranks hold different data as {} at step {}, and not shards of one tensor. Name one "
      "rank, or ask for a statistic.",
      printable(name), step));
}

}  // namespace tensortap::detail
