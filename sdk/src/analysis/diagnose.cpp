#include "tensortap/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <tuple>

#include "analysis/blind_spots.h"
#include "analysis/drift.h"
#include "analysis/explanation.h"
#include "analysis/replicas.h"
#include "analysis/wording.h"
#include "history/run_view.h"

namespace tensortap {
namespace {

using namespace detail;

/// Orders the ranks' failures without their clocks.
auto moment_of(const Failure& failure) {
  const Entry& culprit = failure.culprit();
  return std::tuple(failure.mild, culprit.step, culprit.stage, culprit.place);
}

class Inquiry {
 public:
  Inquiry(const Reader& reader, const Query& query)
      : reader_(reader),
        query_{.mode = query.mode,
               .attempt = query.attempt,
               .start = query.start,
               .stop = query.stop} {
    for (const AttemptId id : RunView(reader.path()).attempts(query)) {
      if (ranks_.empty() || ranks_.back() != id.rank) ranks_.push_back(id.rank);
    }
  }

  Diagnosis run() {
    for (const int rank : ranks_) search(rank);
    if (!search_) {
      throw BadValueError(fmt::format(
          "{} has no tensor, statistic or number to diagnose, or none of the rank, mode, attempt "
          "and steps that were asked for. `tensortap ls` lists what it has.",
          reader_.path().string()));
    }
    if (failure_) {
      // The other parts need nothing later.
      query_.stop = stop_after(failure_->culprit().step);
      guarded([&] { explain(reader_, *failure_, on_damage_, out_); });
      out_.drifting = find_drift(reader_, failure_->culprit(), on_damage_);
      compare_with_other_ranks();
      point_to_tensors();
    }
    guarded([&] {
      out_.replica_mismatch = find_replica_mismatch(reader_, ranks_, query_, on_damage_);
    });
    append(out_.not_captured, blind_spots(reader_, rank_, search_->history(),
                                          failure_ ? &*failure_ : nullptr, on_damage_));
    append(out_.notes, search_->remarks(failure_));
    guarded([&] { note_state(); });
    choose_alerts();
    if (!damage_.empty()) {
      out_.not_captured.push_back(
          fmt::format("What is damaged, as `tensortap verify` lists: {}", damage_));
    }
    return std::move(out_);
  }

 private:
  static void append(std::vector<std::string>& to, std::vector<std::string> more) {
    std::ranges::move(more, std::back_inserter(to));
  }

  template <typename Work>
  void guarded(const Work& work) {
    try {
      work();
    } catch (const DamageError& error) {
      on_damage_(error);
    }
  }

  /// Keeps only the rank that has failed first so far, or else the lowest.
  void search(int rank) {
    Query query = query_;
    query.rank = rank;
    auto own = std::make_unique<NonfiniteSearch>(reader_, query, on_damage_);
    if (own->history().tracks().empty() && damage_.empty()) return;
    guarded([&] { add_alerts(query, own->history()); });
    std::optional<Failure> failure = own->failure();
    const bool is_first = failure && (!failure_ || moment_of(*failure) < moment_of(*failure_));
    if (is_first) together_.clear();
    if (failure) ++failed_;
    if (is_first || (failure && moment_of(*failure) == moment_of(*failure_))) {
      together_.push_back(rank);
    }
    if (is_first || !search_) {
      rank_ = rank;
      search_ = std::move(own);
      failure_ = std::move(failure);
    }
  }

  void add_alerts(const Query& query, const RankHistory& history) {
    for (Alert& alert : reader_.alerts(query)) {
      const Track* track = history.find(alert.name, alert.mode, alert.attempt);
      if (track != nullptr && !track->is_redone(alert.step) && alert.step >= track->first_step &&
          alert.step <= track->last_step) {
        out_.alerts.push_back(std::move(alert));
      }
    }
  }

  void choose_alerts() {
    if (failure_) {
      std::erase_if(out_.alerts, [&](const Alert& alert) {
        return alert.step > failure_->culprit().step || alert.type == "nonfinite";
      });
    }
    std::ranges::stable_sort(out_.alerts, {}, &Alert::step);
  }

  void compare_with_other_ranks() {
    if (ranks_.size() < 2) return;
    if (together_.size() > 1) {
      out_.cause.push_back(fmt::format("It shows at the same place on {}.", ranks_text(together_)));
    } else {
      out_.cause.push_back(fmt::format("Rank {} failed first, and {} of the other {} after it.",
                                       rank_, failed_ - 1, ranks_.size() - 1));
    }
  }

  void point_to_tensors() {
    const auto whole = std::ranges::count_if(
        failure_->entries, [](const Entry& entry) { return entry.whole && !entry.number; });
    if (whole > 0) {
      const bool has_inputs = std::ranges::any_of(failure_->entries, [](const Entry& entry) {
        return entry.whole && entry.family == Family::input;
      });
      out_.notes.push_back(fmt::format("The run holds {} of this step, for `tensortap show`{}.",
                                       count_of(static_cast<std::uint64_t>(whole), "whole tensor"),
                                       out_.module && has_inputs ? " and `tensortap replay`" : ""));
    }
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
  std::vector<int> ranks_;
  std::string damage_;  // the first
  DamageVisitor on_damage_ = [this](const DamageError& error) {
    if (damage_.empty()) damage_ = error.what();
  };

  int rank_ = 0;
  std::unique_ptr<NonfiniteSearch> search_;
  std::optional<Failure> failure_;
  std::vector<int> together_;  // the ranks that failed at that very moment
  std::size_t failed_ = 0;
  Diagnosis out_;
};

}  // namespace

Diagnosis diagnose(const Reader& run, const Query& query) { return Inquiry(run, query).run(); }

}  // namespace tensortap
