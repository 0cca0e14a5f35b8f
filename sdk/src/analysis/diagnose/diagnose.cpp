#include "tensortap/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <tuple>

#include "analysis/diagnose/blind_spots.h"
#include "analysis/diagnose/rank_findings.h"
#include "analysis/diagnose/replicas.h"
#include "analysis/nonfinite/drift.h"
#include "analysis/nonfinite/nonfinite_cause.h"
#include "analysis/spike/departure.h"
#include "analysis/spike/origin.h"
#include "analysis/spike/samples.h"
#include "analysis/wording.h"
#include "history/run_view.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap {
namespace {

using namespace detail;

/// A spike that began this few steps before the one that was asked about is part of it.
constexpr std::uint64_t longest_aftermath = 10;

// These order the ranks without their clocks.
auto moment_of(const Failure& failure) {
  const StepTensor& culprit = failure.culprit();
  return std::tuple(failure.mild, culprit.step, culprit.stage, culprit.place);
}
auto moment_of(const Alert& spike) {
  return std::pair(spike.step, stage_of(role_of(spike.name).family));
}

class Inquiry {
 public:
  Inquiry(const Reader& reader, const Query& query, std::optional<std::int64_t> step)
      : reader_(reader),
        query_{
            .mode = query.mode, .attempt = query.attempt, .start = query.start, .stop = query.stop},
        asked_rank_(query.rank),
        asked_step_(step),
        steps_(reader, [this](const DamageError& error) {
          if (damage_.empty()) damage_ = error.what();
        }) {
    for (const AttemptId id : RunView(reader.path()).attempts(query)) {
      if (ranks_.empty() || ranks_.back() != id.rank) ranks_.push_back(id.rank);
    }
    if (step && (*step < query.start.value_or(*step) || (query.stop && *step >= *query.stop))) {
      throw BadValueError(fmt::format("step {} lies outside start and stop", *step));
    }
    if (step) query_.stop = stop_after(*step);
  }

  Diagnosis run() {
    for (const int rank : ranks_) search(rank);
    if (!chosen_) {
      throw BadValueError(fmt::format(
          "{} has no tensor, statistic or number to diagnose, or none of the rank, mode, attempt "
          "and steps that were asked for. `tensortap ls` lists what it has.",
          reader_.path().string()));
    }
    if (failure() != nullptr) {
      query_.stop = stop_after(failure()->culprit().step);  // the other parts need nothing later
      guarded([&] { explain_failure(); });
    } else {
      guarded([&] { explain_finite_step(); });
    }
    guarded([&] { out_.replica_mismatch = find_replica_mismatch(steps_, ranks_, query_); });
    guarded([&] { note_blind_spots(); });
    std::ranges::move(chosen_->search.remarks(chosen_->failure), std::back_inserter(out_.notes));
    guarded([&] { note_state(); });
    choose_alerts();
    if (!damage_.empty()) {
      out_.complete = false;
      out_.not_captured.push_back(
          fmt::format("What is damaged, as `tensortap verify` lists: {}", damage_));
    }
    return std::move(out_);
  }

 private:
  template <typename Work>
  void guarded(const Work& work) {
    try {
      work();
    } catch (const DamageError& error) {
      steps_.on_damage()(error);
    }
  }

  [[nodiscard]] Failure* failure() const { return chosen_->failure ? &*chosen_->failure : nullptr; }

  [[nodiscard]] Query query_of(int rank) const {
    Query query = query_;
    query.rank = rank;
    return query;
  }

  /// Keeps only the rank that has failed first so far, or else the lowest.
  void search(int rank) {
    std::optional<std::int64_t> since = query_.start;
    if (asked_step_) since = std::max(since, {steps_before(*asked_step_, longest_aftermath)});
    auto own = std::make_unique<RankFindings>(steps_, query_of(rank), since);
    if (own->search.survey().tracks().empty() && damage_.empty()) return;
    std::ranges::move(own->alerts, std::back_inserter(out_.alerts));
    out_.redone_failure = out_.redone_failure || own->search.has_redone_failure();
    first_step_ = std::min(first_step_, own->first_step());
    if (own->spike &&
        (!out_.first_spike || moment_of(*own->spike) < moment_of(*out_.first_spike))) {
      out_.first_spike = own->spike;
    }
    if (own->trigger && (!trigger_ || own->trigger->step < trigger_->step)) trigger_ = own->trigger;

    const bool first_to_fail = own->failure && (!chosen_ || failure() == nullptr ||
                                                moment_of(*own->failure) < moment_of(*failure()));
    if (first_to_fail) together_.clear();
    if (own->failure) ++failed_;
    if (first_to_fail || (own->failure && moment_of(*own->failure) == moment_of(*failure()))) {
      together_.push_back(rank);
    }
    if (first_to_fail || !chosen_) chosen_ = std::move(own);
  }

  void explain_failure() {
    const StepTensor& culprit = failure()->culprit();
    out_.step = culprit.step;
    if (out_.first_spike && out_.first_spike->step > culprit.step) out_.first_spike.reset();
    explain_nonfinite(steps_, *failure(), out_);
    out_.drifting = find_drift(reader_, culprit, steps_.on_damage());
    out_.changed = changes_at(culprit.rank, std::string(culprit.mode), culprit.step, "").changed();
    blame_nonfinite_samples(steps_, failure()->tensors, culprit, out_);
    tensors_ = failure()->tensors;
    point_to_tensors();
    if (together_.size() > 1) {
      out_.cause.push_back(fmt::format("It shows at the same place on {}.", ranks_text(together_)));
    } else if (ranks_.size() > 1) {
      out_.cause.push_back(fmt::format("Rank {} failed first, and {} of the other {} after it.",
                                       culprit.rank, failed_ - 1, ranks_.size() - 1));
    }
  }

  void explain_finite_step() {
    const std::optional<Alert>& spike = out_.first_spike;
    if (trigger_ && (asked_step_ ? !spike && trigger_->step == asked_step_
                                 : !spike || trigger_->step < spike->step)) {
      out_.trigger = trigger_;
    }
    if (!asked_step_ && !spike && !out_.trigger) return;
    const bool from_spike = spike && !out_.trigger;
    out_.step = asked_step_ ? asked_step_ : (from_spike ? spike->step : trigger_->step);
    const std::string mode = from_spike ? spike->mode : query_.mode.value_or(chosen_->usual_mode());
    // Seen from later on, a brief spike is over, and nothing has changed.
    const bool is_past = from_spike && steps_between(spike->step, *out_.step) >= latest_points;
    const std::int64_t seen_from =
        is_past ? spike->step + std::int64_t{latest_points - 1} : *out_.step;

    // Without a spike to go by, the rank whose own batch stands out most.
    std::optional<Changes> strongest;
    for (const int rank : from_spike ? std::vector{spike->rank} : ranks_) {
      Changes own = changes_at(rank, mode, seen_from, from_spike ? spike->name : "");
      if (!strongest || own.strength() > strongest->strength()) strongest = std::move(own);
    }
    tensors_ = is_past ? steps_.read(strongest->query, *out_.step) : strongest->tensors;
    explain_changes(steps_, *strongest, out_);
    if (ranks_.size() > 1 && !out_.changed.empty()) {
      out_.cause.push_back(fmt::format("This is what rank {} shows.", *strongest->query.rank));
    }
    point_to_tensors();
  }

  Changes changes_at(int rank, std::string mode, std::int64_t step, std::string_view spike) {
    const Query query{.mode = std::move(mode), .rank = rank, .attempt = query_.attempt};
    return find_changes(steps_, query, step, query_.start ? steps_before(step, 1000) : first_step_,
                        spike);
  }

  void point_to_tensors() {
    const auto whole = std::ranges::count_if(
        tensors_, [](const StepTensor& tensor) { return tensor.whole && !tensor.number; });
    if (whole == 0) return;
    const bool replays = out_.module && failure() != nullptr &&
                         std::ranges::any_of(tensors_, [](const StepTensor& tensor) {
                           return tensor.whole && tensor.family == Family::input;
                         });
    out_.notes.push_back(fmt::format("The run holds {} of this step, for `tensortap show`{}.",
                                     count_of(static_cast<std::uint64_t>(whole), "whole tensor"),
                                     replays ? " and `tensortap replay`" : ""));
  }

  void note_blind_spots() {
    Query query = query_;
    query.rank = asked_rank_;
    if (asked_step_ && failure() == nullptr)
      query.start = steps_before(*asked_step_, longest_aftermath);
    add_blind_spots(reader_,
                    {chosen_->search.survey(), tensors_, failure(), query, chosen_->alerts_enabled},
                    out_);
    for (const DamagedFile& file : find_damaged_files(reader_.path())) {
      steps_.on_damage()(DamageError(file.message));
    }
  }

  void choose_alerts() {
    if (failure() != nullptr) {
      std::erase_if(out_.alerts, [&](const Alert& alert) {
        return alert.step > failure()->culprit().step || alert.type == "nonfinite";
      });
    }
    std::ranges::stable_sort(out_.alerts, {}, &Alert::step);
  }

  void note_state() {
    const Status status = reader_.status();
    if (status.state == RunState::running) out_.notes.emplace_back("The run is still going.");
    const RankStatus* crashed = nullptr;
    for (const RankStatus& rank : status.ranks) {
      const bool counts = std::ranges::count(ranks_, rank.rank) > 0 &&
                          rank.attempt == query_.attempt.value_or(rank.attempt);
      if (counts && rank.state == RunState::crashed &&
          (crashed == nullptr || rank.rank == status.first_crashed)) {
        crashed = &rank;
      }
    }
    if (crashed != nullptr) {
      const bool first =
          crashed->rank == status.first_crashed &&
          std::ranges::count(status.ranks, RunState::crashed, &RankStatus::state) > 1;
      out_.notes.push_back(fmt::format(
          "Rank {} crashed{}{}: {}", crashed->rank, first ? " first" : "",
          crashed->step ? fmt::format(" at step {}", *crashed->step) : "", crashed->cause));
    }
  }

  const Reader& reader_;
  Query query_;
  std::optional<int> asked_rank_;
  std::optional<std::int64_t> asked_step_;
  std::vector<int> ranks_;
  std::string damage_;  // the first
  StepReader steps_;

  std::unique_ptr<RankFindings> chosen_;
  std::int64_t first_step_ = INT64_MAX;
  std::optional<Trigger> trigger_;
  std::vector<int> together_;  // the ranks that failed at that very moment
  std::size_t failed_ = 0;
  StepTensors tensors_;  // of the step that is explained
  Diagnosis out_;
};

}  // namespace

Diagnosis diagnose(const Reader& run, const Query& query, std::optional<std::int64_t> step) {
  return Inquiry(run, query, step).run();
}

}  // namespace tensortap
