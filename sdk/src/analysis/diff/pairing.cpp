#include "analysis/diff/pairing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>
#include <utility>

#include "analysis/diff/renaming.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t most_signatures = 64;
constexpr std::size_t most_alignment_cells = 100'000'000;

using TensorRow = std::vector<StepTensor*>;
using IndexPairs = std::vector<std::pair<std::size_t, std::size_t>>;

bool have_one_shape(const StepTensor* a, const StepTensor* b) {
  return std::ranges::equal(a->shape, b->shape);
}

/// From 1 for the same statistics down to 0.
double likeness(const StepTensor& a, const StepTensor& b) {
  if (!a.stats || !b.stats) return 0;
  const double apart = std::abs(a.stats->rms() - b.stats->rms()) / a.stats->rms();
  return std::isfinite(apart) ? 1 / (1 + (100 * apart)) : 0;
}

/// The best way to pair equal shapes in order, as in aligning two sequences. Where one model has a
/// module more, shapes cannot tell which, so the values do.
IndexPairs align(const TensorRow& a, const TensorRow& b) {
  enum class Move : std::uint8_t { pair, skip_a, skip_b };
  std::vector<Move> moves(a.size() * b.size());
  std::vector<double> later(b.size() + 1);
  std::vector<double> best(b.size() + 1);
  for (std::size_t i = a.size(); i-- > 0;) {
    for (std::size_t j = b.size(); j-- > 0;) {
      const double paired =
          have_one_shape(a[i], b[j]) ? later[j + 1] + 0.5 + likeness(*a[i], *b[j]) : -1;
      best[j] = std::max({paired, later[j], best[j + 1]});
      moves[(i * b.size()) + j] =
          best[j] == paired ? Move::pair : (best[j] == later[j] ? Move::skip_a : Move::skip_b);
    }
    std::swap(later, best);
  }
  IndexPairs pairs;
  for (std::size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    const Move move = moves[(i * b.size()) + j];
    if (move == Move::pair) pairs.emplace_back(i, j);
    if (move != Move::skip_b) ++i;
    if (move != Move::skip_a) ++j;
  }
  return pairs;
}

}  // namespace

const Pairing::Partners& Pairing::pair(StepTensors& a, StepTensors& b) {
  Signature signature{a.size()};
  signature.reserve(1 + a.size() + b.size());
  for (const StepTensors* side : {&a, &b}) {
    for (const StepTensor& tensor : *side)
      signature.push_back((std::uint64_t{tensor.label} << 32U) | tensor.call);
  }
  if (const auto found = known_.find(signature); found != known_.end()) return found->second;
  if (known_.size() == most_signatures) known_.clear();
  Partners partners = by_name(a, b);
  if (options_.match == DiffOptions::Match::order) add_by_order(a, b, partners);
  return known_[std::move(signature)] = std::move(partners);
}

Pairing::Partners Pairing::by_name(const StepTensors& a, const StepTensors& b) const {
  std::map<std::tuple<std::string, std::string_view, std::uint32_t>, std::uint32_t, std::less<>>
      places;
  for (std::uint32_t i = 0; i < b.size(); ++i) {
    // What was logged has no place in the model, so it always goes by its name.
    if (options_.match == DiffOptions::Match::order && !is_logged(b[i].family)) continue;
    const auto [place, is_new] =
        places.try_emplace({renamed(options_, b[i].name), b[i].mode, b[i].call}, i);
    if (!is_new && b[place->second].name != b[i].name) {
      throw BadValueError(fmt::format("rename turns both {} and {} into {}",
                                      printable(b[place->second].name), printable(b[i].name),
                                      printable(std::get<0>(place->first))));
    }
  }
  Partners partners;
  partners.reserve(a.size());
  for (const StepTensor& tensor : a) {
    const auto place = places.find(std::tie(tensor.name, tensor.mode, tensor.call));
    partners.push_back(place == places.end() ? none : place->second);
  }
  return partners;
}

void Pairing::add_by_order(StepTensors& a, StepTensors& b, Partners& partners) const {
  std::map<std::tuple<std::string_view, std::string_view, Family>, std::pair<TensorRow, TensorRow>>
      groups;
  for (StepTensors* side : {&a, &b}) {
    for (StepTensor& tensor : *side) {
      if (is_logged(tensor.family)) continue;
      auto& [of_a, of_b] = groups[{tensor.mode, role_of(tensor.name).prefix, tensor.family}];
      (side == &a ? of_a : of_b).push_back(&tensor);
    }
  }
  for (const auto& [key, rows] : groups) {
    const auto& [of_a, of_b] = rows;
    IndexPairs pairs;
    if (std::ranges::equal(of_a, of_b, have_one_shape)) {
      for (std::size_t i = 0; i < of_a.size(); ++i) pairs.emplace_back(i, i);
    } else if (of_a.size() * of_b.size() > most_alignment_cells) {
      throw BadValueError(fmt::format(
          "cannot match {} tensors of a step with {} others by order. Choose fewer with a pattern.",
          of_a.size(), of_b.size()));
    } else {
      // On copies, so that whole tensors are still compared as they would have been.
      StepTensors measured;
      measured.reserve(of_a.size() + of_b.size());
      TensorRow row_a;
      TensorRow row_b;
      for (const StepTensor* tensor : of_a)
        row_a.emplace_back(&measured.emplace_back(*tensor))->measure(a_);
      for (const StepTensor* tensor : of_b)
        row_b.emplace_back(&measured.emplace_back(*tensor))->measure(b_);
      pairs = align(row_a, row_b);
    }
    for (const auto& [i, j] : pairs) {
      partners[static_cast<std::size_t>(of_a[i] - a.data())] =
          static_cast<std::uint32_t>(of_b[j] - b.data());
    }
  }
}

}  // namespace tensortap::detail
