#include "analysis/spike/samples.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensortap/core/reducer.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t most_tensors_loaded = 32;
constexpr std::size_t most_witnesses = 5;
constexpr std::size_t most_tokens_blamed = 16;
constexpr double sample_deviations = 3;
constexpr double token_deviations = 5;

/// One tensor's statistics for each sample, and for each of its tokens if those are known.
struct BySample {
  std::vector<Stats> samples;
  std::vector<Stats> tokens;  ///< [samples][positions]
};

bool is_of_a_batch(const StepTensor& tensor) {
  return !tensor.shape.empty() && tensor.shape[0] > 1 && !is_model_state(tensor.family) &&
         (!is_logged(tensor.family) || tensor.family == Family::loss) &&
         !is_named_like_mask(tensor.name, Family::act);
}

const SummaryArray* stats_by_sample(const StepTensor& tensor) {
  const SummaryArray* summary = tensor.summary(axis_stats_reducer.kind);
  return summary != nullptr && !summary->dims.empty() && summary->dims[0] == 0 ? summary : nullptr;
}

/// Equal parts of a dense tensor.
std::vector<Stats> stats_of_parts(const Record& tensor, std::size_t parts) {
  const std::size_t size = tensor.bytes.size() / parts;
  const auto length = static_cast<std::int64_t>(size / element_size(tensor.dtype));
  std::vector<Stats> stats;
  stats.reserve(parts);
  for (std::size_t i = 0; i < parts; ++i) {
    stats.push_back(compute_stats({tensor.bytes.data() + (i * size), tensor.dtype, {&length, 1}}));
  }
  return stats;
}

std::optional<BySample> split_by_sample(const StepReader& steps, const StepTensor& tensor) {
  // In two dimensions the second holds features, but for a loss or token ids.
  bool has_tokens =
      tensor.shape.size() == 3 ||
      (tensor.shape.size() == 2 && (tensor.family == Family::loss || !is_float(tensor.dtype)));
  const auto rows = static_cast<std::size_t>(tensor.shape[0]);
  std::vector<Stats> cells;
  if (const SummaryArray* summary = stats_by_sample(tensor)) {
    has_tokens = has_tokens && summary->dims.size() == 2 && summary->dims[1] == 1;
    for (std::size_t i = 0; i < summary->cell_count(); ++i)
      cells.push_back(stats_of_cell(summary->cell(i)));
  } else if (const auto whole = tensor.load(steps.reader());
             whole && !whole->sparse && !whole->bytes.empty()) {
    cells =
        stats_of_parts(*whole, rows * (has_tokens ? static_cast<std::size_t>(tensor.shape[1]) : 1));
  }
  if (cells.empty() || cells.size() % rows != 0) return std::nullopt;
  BySample split{std::vector<Stats>(rows), {}};
  for (std::size_t i = 0; i < cells.size(); ++i)
    split.samples[i / (cells.size() / rows)].merge(cells[i]);
  if (has_tokens) split.tokens = std::move(cells);
  return split;
}

enum class Stray : std::uint8_t { up, down, either_way };

/// How many robust deviations each part's size lies from the others'.
std::vector<double> deviations_among(std::span<const Stats> parts, Stray stray) {
  std::vector<double> heights;
  for (const Stats& part : parts) {
    if (part.rms() > 0) heights.push_back(std::log(part.rms()));  // padding is often all zero
  }
  std::vector<double> result(parts.size());
  if (heights.size() < 2) return result;
  // The lower median, so that half of a batch can be bad.
  const auto middle = heights.begin() + static_cast<std::ptrdiff_t>((heights.size() - 1) / 2);
  std::ranges::nth_element(heights, middle);
  const double usual = *middle;
  for (double& height : heights) height = std::abs(height - usual);
  std::ranges::nth_element(heights, middle);
  const double spread = std::max(1.48 * *middle, heights.size() < 6 ? 0.1 : 0.03);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const double off = parts[i].rms() > 0 ? (std::log(parts[i].rms()) - usual) / spread : 0;
    result[i] =
        stray == Stray::either_way ? std::abs(off) : std::max(stray == Stray::up ? off : -off, 0.0);
  }
  return result;
}

/// The indices whose scores reach `least` and a third of the highest, the highest first.
std::vector<std::int64_t> highest_scores(std::span<const double> scores, double least) {
  std::vector<std::int64_t> indices;
  if (!scores.empty()) least = std::max(least, std::ranges::max(scores) / 3);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (scores[i] >= least) indices.push_back(static_cast<std::int64_t>(i));
  }
  std::ranges::stable_sort(indices, std::greater(),
                           [&](std::int64_t i) { return scores[static_cast<std::size_t>(i)]; });
  return indices;
}

void add_tokens(std::span<const double> scores, double least, std::size_t samples, Diagnosis& out) {
  const auto length = static_cast<std::int64_t>(scores.size() / samples);
  for (const std::int64_t index : highest_scores(scores, least)) {
    if (out.tokens.size() < most_tokens_blamed &&
        std::ranges::count(out.samples, index / length) > 0) {
      out.tokens.push_back({index / length, index % length});
    }
  }
}

/// A tensor in which samples can be told apart.
struct Witness {
  BySample split;
  Stray stray = Stray::up;
  std::vector<double> deviations{};
};

/// The tensors that changed, in which a sample counts if it strays the same way. Failing those,
/// any.
std::vector<Witness> find_witnesses(const StepReader& steps, const StepTensors& tensors,
                                    const Changes& changes, const Clue& sign) {
  std::map<std::string_view, Stray> changed;
  for (const Clue& clue : changes.clues) {
    changed.emplace(without_listener(clue.name), clue.rose() ? Stray::up : Stray::down);
  }
  // The first tensor of the call, or else the first witness, tells the batch's size.
  const auto first = std::ranges::find_if(tensors, [&](const StepTensor& tensor) {
    return is_forward(tensor.family) && tensor.call == sign.call && !tensor.shape.empty();
  });
  std::optional<std::int64_t> batch;
  if (first != tensors.end()) batch = first->shape[0];

  std::vector<Witness> witnesses;
  std::size_t loaded = 0;
  for (const bool only_changed : {true, false}) {
    for (const StepTensor& tensor : tensors) {
      const auto change = changed.find(without_listener(tensor.name));
      const bool has_changed = change != changed.end() || tensor.family == Family::loss;
      if (has_changed != only_changed || tensor.superseded || tensor.call != sign.call ||
          !is_of_a_batch(tensor) || tensor.shape[0] != batch.value_or(tensor.shape[0])) {
        continue;
      }
      const bool must_load = stats_by_sample(tensor) == nullptr;
      if (must_load && (!tensor.whole || ++loaded > most_tensors_loaded)) continue;
      auto split = split_by_sample(steps, tensor);
      if (!split) continue;
      batch = tensor.shape[0];
      const Stray usual = is_forward(tensor.family) ? Stray::either_way : Stray::up;
      const Stray stray = change != changed.end() ? change->second : usual;
      std::vector<double> deviations = deviations_among(split->samples, stray);
      witnesses.push_back({std::move(*split), stray, std::move(deviations)});
    }
    if (!witnesses.empty()) break;
  }
  return witnesses;
}

}  // namespace

void blame_samples(StepReader& steps, const Changes& changes, const Clue& sign,
                   Diagnosis& diagnosis) {
  std::vector<Witness> witnesses = find_witnesses(
      steps, sign.step == changes.step ? changes.tensors : steps.read(changes.query, sign.step),
      changes, sign);
  if (witnesses.empty()) {
    diagnosis.notes.emplace_back(
        "To learn which samples are to blame, capture statistics by sample, as "
        "StatsListener([\"act/*\", \"act_grad/*\"], per=0) does, or keep whole tensors with a "
        "WindowListener.");
    return;
  }
  std::ranges::stable_sort(witnesses, std::greater(), [](const Witness& witness) {
    return std::ranges::max(witness.deviations);
  });
  const auto clearest = std::span(witnesses).first(std::min(witnesses.size(), most_witnesses));
  std::vector<double> scores(clearest[0].deviations.size());
  for (const Witness& witness : clearest) {
    for (std::size_t i = 0; i < scores.size(); ++i) {
      scores[i] += witness.deviations[i] / static_cast<double>(clearest.size());
    }
  }
  diagnosis.samples = highest_scores(scores, sample_deviations);
  const auto by_token =
      std::ranges::find_if(witnesses, [](const Witness& w) { return !w.split.tokens.empty(); });
  if (by_token != witnesses.end()) {
    add_tokens(deviations_among(by_token->split.tokens, by_token->stray), token_deviations,
               scores.size(), diagnosis);
  }
}

void blame_nonfinite_samples(StepReader& steps, const StepTensors& tensors,
                             const StepTensor& culprit, Diagnosis& diagnosis) {
  const auto counts = [&](std::span<const Stats> parts) {
    // Beside NaN or +inf, -inf may be a mask's.
    const bool only_minus = culprit.stats && culprit.stats->nan + culprit.stats->posinf == 0;
    std::vector<double> bad;
    for (const Stats& part : parts)
      bad.push_back((only_minus ? part.neginf : part.nan + part.posinf) > 0 ? 1 : 0);
    return bad;
  };
  for (const StepTensor& tensor : tensors) {
    if (tensor.call != culprit.call ||
        without_listener(tensor.name) != without_listener(culprit.name) || !is_of_a_batch(tensor)) {
      continue;
    }
    const auto split = split_by_sample(steps, tensor);
    if (!split) continue;
    std::vector<std::int64_t> samples = highest_scores(counts(split->samples), 1);
    if (samples.size() == split->samples.size()) return;
    diagnosis.samples = std::move(samples);
    add_tokens(counts(split->tokens), 1, split->samples.size(), diagnosis);
    return;
  }
}

}  // namespace tensortap::detail
