#include "ranks/whole_step.h"

#include <cstring>
#include <set>

#include "history/step_lookup.h"
#include "query/record_loading.h"
#include "ranks/assembly.h"
#include "ranks/coverage.h"
#include "ranks/whole_curve.h"

namespace tensortap::detail {
namespace {

/// Calls `use(view, row, share, claim)` for each row of `find(view)` that adds to the whole. That
/// returns false if the record has just expired.
template <typename Find, typename Use>
void for_each_part(const RunView& run, std::span<const Stint> stints, const Selection& selection,
                   const Find& find, const Use& use) {
  const std::string_view name = selection.name.value_or("");
  Coverage coverage;
  Coverage::State state;
  for (const Stint& stint : stints) {
    AttemptView view(run.path(), stint.id);
    coverage.begin_rank(stint.id.rank);
    for (const FoundRow& found : find(view)) {
      const Share& share =
          coverage.share(name, found.segment->texts().text(found.row.attributes).value_or(""));
      if (share.outside_mesh) continue;
      const Coverage::Claim claim = coverage.claim(name, found.row.call, share);
      Coverage::State with_it = state;
      if (coverage.admit(with_it, {claim}).front() && use(view, found, share, claim)) {
        state = std::move(with_it);
      }
    }
  }
  if (const auto& lack = coverage.lack(state)) lack->raise(selection.steps.first);
}

}  // namespace

WholeStep::WholeStep(const RunView& run, RunView::Ranks ranks, const Selection& selection,
                     std::span<const std::optional<Kind>> kinds)
    : run_(run), selection_(selection) {
  stints_ = find_stints(run, ranks, selection.steps, [&](AttemptView& view) {
    const bool has_step = std::ranges::any_of(kinds, [&](std::optional<Kind> kind) {
      return !find_records(view, kind.value_or(Kind::tensor), selection).empty();
    });
    return has_step ? std::optional(selection.steps.first) : std::nullopt;
  });
}

std::vector<std::uint32_t> WholeStep::calls() const {
  std::set<std::uint32_t> calls;
  for (const Stint& stint : stints_) {
    AttemptView view(run_.path(), stint.id);
    for (const FoundRow& found : find_records(view, Kind::tensor, selection_)) {
      calls.insert(found.row.call);
    }
  }
  return {calls.begin(), calls.end()};
}

std::optional<Record> WholeStep::load(std::uint32_t call) const {
  Selection selection = selection_;
  selection.call = call;
  const auto find = [&](AttemptView& view) {
    const auto latest = find_latest(view, selection);
    return latest ? std::vector{*latest} : std::vector<FoundRow>();
  };
  std::optional<std::int64_t> tensor;
  std::optional<Record> unsplit;
  bool is_norm = false;
  Assembly assembly;
  const auto use = [&](AttemptView& view, const FoundRow& found, const Share& share,
                       Coverage::Claim claim) {
    if (is_norm) return true;
    if (tensor.value_or(claim.tensor) != claim.tensor) {
      throw_different_data(selection.name.value_or(""), found.row.step);
    }
    std::optional<Record> record = load_record(view, found);
    if (!record) return false;
    tensor = claim.tensor;
    is_norm = !share.norm.empty() && record->bytes.size() == sizeof(double);
    if (is_norm || !share.shard || share.shard->parts() == 1) {
      unsplit = std::move(record);
    } else {
      assembly.add(*record, *share.shard);
    }
    return true;
  };
  for_each_part(run_, stints_, selection, find, use);
  if (!unsplit) return tensor ? std::optional(assembly.finish()) : std::nullopt;
  if (is_norm) {
    const auto norm = whole_numbers(run_, stints_, selection, Incomplete::fails);
    if (norm.values.empty()) return std::nullopt;
    std::memcpy(unsplit->bytes.data(), norm.values.data(), sizeof(double));
  }
  return unsplit;
}

std::optional<Stats> WholeStep::stats() const {
  const auto curve = whole_stats(run_, stints_, selection_, Incomplete::fails);
  return curve.values.empty() ? std::nullopt : std::optional(curve.values.front());
}

std::optional<Histogram> WholeStep::histogram() const {
  const auto find = [&](AttemptView& view) {
    auto rows = find_records(view, Kind::histogram, selection_);
    return rows.empty() ? find_records(view, Kind::tensor, selection_) : rows;
  };
  BinCounts bins;
  bool found_any = false;
  std::set<std::uint32_t> norm_calls;
  const auto use = [&](AttemptView& view, const FoundRow& found, const Share& share,
                       Coverage::Claim) {
    if (!share.norm.empty()) {
      norm_calls.insert(found.row.call);
    } else if (found.segment->series() == Series::histograms) {
      const auto payload = load_payload(view, found);
      if (!payload) return false;
      bins.add_encoded(payload->bytes);
    } else {
      const auto tensor = load_record(view, found);
      if (!tensor) return false;
      add_to_bins(*tensor, bins);
    }
    return found_any = true;
  };
  for_each_part(run_, stints_, selection_, find, use);
  for (const std::uint32_t call : norm_calls) {
    if (const auto norm = load(call)) add_to_bins(*norm, bins);
  }
  return found_any ? std::optional(bins.histogram()) : std::nullopt;
}

}  // namespace tensortap::detail
