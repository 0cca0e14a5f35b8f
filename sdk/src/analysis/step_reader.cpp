#include "analysis/step_reader.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <tuple>

#include "history/history.h"
#include "query/record_loading.h"
#include "tensortap/core/call_record.h"
#include "tensortap/core/reducer.h"

namespace tensortap::detail {
namespace {

/// Stable. It sorts keys and moves each tensor once, since they are large.
template <typename KeyOf>
void sort_tensors(StepTensors& tensors, const KeyOf& key_of) {
  if (std::ranges::is_sorted(tensors, {}, key_of)) return;
  std::vector<std::pair<decltype(key_of(tensors.front())), std::size_t>> keys;
  keys.reserve(tensors.size());
  for (const StepTensor& tensor : tensors) keys.emplace_back(key_of(tensor), keys.size());
  std::ranges::sort(keys);
  StepTensors sorted;
  sorted.reserve(tensors.size());
  for (const auto& [key, index] : keys) sorted.push_back(std::move(tensors[index]));
  tensors = std::move(sorted);
}

/// Makes one of a tensor, its statistics and its summaries.
void merge_kinds(StepTensors& tensors) {
  const auto identity = [](const StepTensor& t) { return std::tuple(t.label, t.attempt, t.call); };
  sort_tensors(tensors, identity);
  StepTensors merged;
  for (StepTensor& tensor : tensors) {
    if (merged.empty() || identity(merged.back()) != identity(tensor)) {
      merged.push_back(std::move(tensor));
      continue;
    }
    StepTensor& both = merged.back();
    both.seq = std::min(both.seq, tensor.seq);
    both.whole = both.whole || tensor.whole;
    both.lossy = both.lossy || tensor.lossy;
    if (!both.stats) both.stats = tensor.stats;
    if (!both.number) both.number = tensor.number;
    std::ranges::move(tensor.summaries, std::back_inserter(both.summaries));
  }
  tensors = std::move(merged);
}

void put_in_order(StepTensors& tensors) {
  sort_tensors(tensors, [](const StepTensor& t) { return std::pair(t.attempt, t.seq); });
  // Each mode, and each attempt at it, is a step of its own.
  struct Pass {
    std::pair<int, const char*> identity;
    Stage so_far = Stage::forward;
  };
  std::vector<Pass> passes;
  for (StepTensor& tensor : tensors) {
    const std::pair identity(tensor.attempt, tensor.mode.data());
    auto pass = std::ranges::find(passes, identity, &Pass::identity);
    if (pass == passes.end()) pass = passes.insert(pass, {identity});
    tensor.stage = stage_of(tensor.family, pass->so_far);
    tensor.place = static_cast<std::uint32_t>(pass - passes.begin());
    if (tensor.stage != Stage::loss && tensor.family != Family::learning_rate) {
      pass->so_far = tensor.stage == Stage::state ? Stage::rest : tensor.stage;
    }
  }
  sort_tensors(tensors, [](const StepTensor& t) { return std::pair(t.place, t.stage); });
  const StepTensor* previous = nullptr;
  for (StepTensor& tensor : tensors) {
    const bool goes_on =
        previous != nullptr && previous->stage == tensor.stage && previous->mode == tensor.mode;
    tensor.place = goes_on ? previous->place + 1 : 0;
    previous = &tensor;
  }
}

}  // namespace

Stage stage_of(Family family, Stage so_far) noexcept {
  using enum Family;
  if (is_forward(family)) return Stage::forward;
  if (family == param || family == optim) return Stage::state;
  if (family == loss) return so_far == Stage::forward ? so_far : Stage::loss;
  if (family == act_grad || family == op_grad || family == input_grad) return Stage::backward;
  if (family == grad) return Stage::gradients;
  if (family == final_grad || family == update || family == staleness) return Stage::update;
  return family == other ? so_far : Stage::rest;
}

const SummaryArray* StepTensor::summary(Kind kind) const noexcept {
  const auto found = std::ranges::find(summaries, kind, &SummaryArray::kind);
  return found == summaries.end() ? nullptr : &*found;
}

std::optional<Record> StepTensor::load(const Reader& reader) const {
  if (!whole) return std::nullopt;
  return reader.load(name, step,
                     {.mode = std::string(mode), .rank = rank, .call = call, .attempt = attempt});
}

const std::optional<Stats>& StepTensor::measure(const Reader& reader,
                                                const DamageVisitor& on_damage) {
  if (stats) return stats;
  try {
    if (const auto tensor = load(reader)) stats = stats_of(*tensor);
  } catch (const DamageError& error) {
    if (!on_damage) throw;
    on_damage(error);
  }
  whole = stats.has_value();
  if (!stats && !summaries.empty()) {
    stats = overall_stats(summaries.front());
    stats_from = summaries.front().kind;
  }
  return stats;
}

StepReader::StepReader(Reader reader, DamageVisitor on_damage,
                       std::function<bool(std::string_view)> wanted)
    : reader_(std::move(reader)), on_damage_(std::move(on_damage)), wanted_(std::move(wanted)) {}

StepReader::Label& StepReader::label_of(const ScannedRecord& record) {
  if (std::exchange(cached_attempt_, {record.rank, record.attempt}) != cached_attempt_) {
    by_name_id_.clear();
  }
  const std::size_t id = std::min<std::size_t>(record.name_id, max_names + 1);
  if (id >= by_name_id_.size()) by_name_id_.resize(id + 1);
  Label*& cached = by_name_id_[id];
  if (cached != nullptr && cached->mode == record.mode && id <= max_names) return *cached;

  const std::string_view name = *texts_.emplace(record.name).first;
  const std::string_view mode = *texts_.emplace(record.mode).first;
  const auto [found, is_new] = labels_.try_emplace({name, mode});
  if (is_new) {
    found->second = {.name = name,
                     .mode = mode,
                     .number = static_cast<std::uint32_t>(labels_.size() - 1),
                     .family = role_of(name).family,
                     .wanted = !is_call_record(name) && (!wanted_ || wanted_(name)),
                     .first_kind = record.kind};
  }
  cached = &found->second;
  return *cached;
}

StepTensor StepReader::tensor_of(const ScannedRecord& record, Label& label) {
  has_mixed_kinds_ = has_mixed_kinds_ || record.kind != label.first_kind;
  if (label.attributes != record.attributes) {
    label.attributes = *texts_.emplace(record.attributes).first;
  }
  if (!std::ranges::equal(label.shape, record.shape)) {
    label.shape = *shapes_.emplace(record.shape.begin(), record.shape.end()).first;
  }
  StepTensor tensor{.name = label.name,
                    .mode = label.mode,
                    .attributes = label.attributes,
                    .shape = label.shape,
                    .step = record.step,
                    .seq = record.seq,
                    .label = label.number,
                    .call = record.call,
                    .rank = record.rank,
                    .attempt = record.attempt,
                    .family = label.family,
                    .dtype = record.dtype,
                    .whole = record.kind == Kind::tensor,
                    .lossy = record.lossy,
                    .superseded = record.superseded,
                    .stats = record.value ? stats_of_number(*record.value) : record.stats,
                    .number = record.value};
  if (!is_summary(record.kind)) return tensor;
  try {
    if (auto loaded = record.load(); loaded && loaded->summary) {
      if (record.kind == axis_stats_reducer.kind) tensor.stats = overall_stats(*loaded->summary);
      tensor.summaries.push_back(std::move(*loaded->summary));
    }
  } catch (const DamageError& error) {
    if (!on_damage_) throw;
    on_damage_(error);
  }
  return tensor;
}

std::map<std::int64_t, StepTensors> StepReader::read_steps(History& history, Query& query,
                                                           std::size_t most) {
  std::map<std::int64_t, StepTensors> steps;
  auto latest = steps.end();
  std::size_t count = 0;
  const auto add = [&](const ScannedRecord& record) {
    if (record.kind == Kind::histogram || (query.stop && record.step >= *query.stop)) return;
    Label& label = label_of(record);
    if (!label.wanted) return;
    if (latest == steps.end() || latest->first != record.step) {
      const std::size_t usual = latest == steps.end() ? 0 : latest->second.size();
      latest = steps.try_emplace(record.step).first;
      latest->second.reserve(usual);
    }
    const StepTensor& added = latest->second.emplace_back(tensor_of(record, label));
    count += 1 + (added.summaries.empty() ? 0 : added.summaries.front().cell_count() / 4);
    while (count > most && steps.size() > 1) {
      const auto last = steps.extract(std::prev(steps.end()));
      count -= count / (steps.size() + 1);
      query.stop = last.key();
      latest = steps.end();
    }
  };
  scan(history, "*", Query(query), add, on_damage_);
  for (auto& [step, tensors] : steps) {
    if (has_mixed_kinds_) merge_kinds(tensors);
    put_in_order(tensors);
  }
  return steps;
}

StepTensors StepReader::read(History& history, Query query, std::int64_t step) {
  query.start = step;
  query.stop = stop_after(step);
  return std::move(read_steps(history, query, 0)[step]);
}

StepTensors StepReader::read(const Query& query, std::int64_t step) {
  History history(reader_, query);
  return read(history, query, step);
}

std::optional<std::int64_t> stop_after(std::int64_t step) noexcept {
  return step < std::numeric_limits<std::int64_t>::max() ? std::optional(step + 1) : std::nullopt;
}

std::int64_t steps_before(std::int64_t step, std::uint64_t distance) noexcept {
  const std::uint64_t room = steps_between(std::numeric_limits<std::int64_t>::min(), step);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(step) - std::min(distance, room));
}

std::string_view parent_of(std::string_view path) noexcept {
  const std::size_t dot = path.rfind('.');
  return dot == std::string_view::npos ? root_module : path.substr(0, dot);
}

bool is_inside(std::string_view inner, std::string_view outer) noexcept {
  if (outer == root_module) return inner != root_module;
  return inner.size() > outer.size() && inner.starts_with(outer) && inner[outer.size()] == '.';
}

std::optional<std::string> module_of(std::string_view name) {
  const TensorRole role = role_of(name);
  if (is_logged(role.family)) return std::nullopt;
  const bool outside = is_model_state(role.family) || role.family == Family::input;
  return std::string(outside ? parent_of(role.owner) : role.owner);
}

std::optional<std::string> operator_of(std::string_view name) {
  const TensorRole role = role_of(name);
  if (role.family != Family::op && role.family != Family::op_grad) return std::nullopt;
  const bool numbered = role.part.find_first_not_of("0123456789") == std::string_view::npos;
  return std::string(numbered ? role.owner : role.part.substr(0, role.part.find(':')));
}

}  // namespace tensortap::detail
