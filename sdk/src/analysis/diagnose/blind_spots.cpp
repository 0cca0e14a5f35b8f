#include "analysis/diagnose/blind_spots.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/wording.h"
#include "history/history.h"
#include "history/run_view.h"
#include "tensortap/core/file.h"
#include "tensortap/core/text.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap::detail {
namespace {

using Names = std::set<std::string, std::less<>>;

/// "input/* (40 names), act/head".
std::string summary_of(const Names& names) {
  std::map<std::string_view, std::vector<std::string_view>> groups;
  for (const std::string_view name : names) groups[name.substr(0, name.find('/'))].push_back(name);
  std::vector<std::string> parts;
  parts.reserve(groups.size());
  for (const auto& [group, members] : groups) {
    parts.push_back(members.size() == 1 ? std::string(members.front())
                                        : fmt::format("{} of {}/*", members.size(), group));
  }
  return some_of(parts, 6);
}

Names never_taken(const Reader& reader, const RankSurvey& survey) {
  Names taken;
  for (const auto& [key, track] : survey.tracks()) {
    taken.insert(printable(without_listener(std::get<0>(key))));
  }
  Names names;
  const std::string text = read_file(reader.path() / "available_tensor_names.txt").value_or("");
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    const std::string_view name = line.substr(0, line.find('\t'));
    if (!name.empty() && !taken.contains(name)) names.emplace(name);
  }
  return names;
}

Names absent_from_step(const RankSurvey& survey, const StepTensors& tensors) {
  Names names;
  for (const auto& [key, track] : survey.tracks()) {
    const auto& [name, mode, attempt] = key;
    const bool is_tensor = !is_logged(track.family);
    if (is_tensor && mode == tensors.back().mode && attempt == tensors.back().attempt) {
      names.emplace(without_listener(name));
    }
  }
  for (const StepTensor& tensor : tensors) names.erase(std::string(without_listener(tensor.name)));
  return names;
}

/// Returns whether any was lost by accident, and not by a limit that the user set.
bool add_gaps(const Reader& reader, const Query& query, std::vector<std::string>& spots) {
  bool lost = false;
  std::map<std::string, Gap> by_reason;
  for (const Gap& gap : reader.gaps({}, query)) {
    // Thinning keeps the non-finite statistics.
    if (gap.reason == "thinned" || (query.stop && gap.first_step >= *query.stop) ||
        (query.start && gap.last_step < *query.start)) {
      continue;
    }
    lost = lost || (gap.reason != "expired" && gap.reason != "over_budget" &&
                    gap.reason != "unsupported" && gap.reason != "cuda_graph");
    const auto [total, is_new] = by_reason.try_emplace(gap.reason, gap);
    if (is_new) continue;
    total->second.count += gap.count;
    total->second.first_step = std::min(total->second.first_step, gap.first_step);
    total->second.last_step = std::max(total->second.last_step, gap.last_step);
  }
  for (const auto& [reason, gap] : by_reason) {
    spots.push_back(fmt::format("{} missing from {} ({}). `tensortap status` lists the gaps.",
                                count_of(gap.count, "record"),
                                steps_text(gap.first_step, gap.last_step), reason));
  }
  return lost;
}

/// Returns whether records that matter may be missing. A later attempt makes up for an earlier one.
bool add_unseen_ends(const Reader& reader, const Query& query, std::vector<std::string>& spots) {
  const std::vector<AttemptId> attempts = RunView(reader.path()).attempts(query);
  std::vector<int> killed;
  std::string problem;
  for (auto id = attempts.begin(); id != attempts.end(); ++id) {
    if (id + 1 != attempts.end() && id[1].rank == id->rank) continue;
    const RankStatus status = read_status(reader.path(), *id);
    if (query.stop && status.step && *status.step > *query.stop) continue;
    if (status.last_records_unknown) killed.push_back(id->rank);
    if (status.state == RunState::running && !status.problem.empty()) problem = status.problem;
  }
  if (!killed.empty()) {
    spots.push_back(fmt::format(
        "The last records of {}, whose trainer and writer were both killed. `tensortap recover` on "
        "that host stores any that are still in shared memory.",
        ranks_text(killed)));
  }
  if (!problem.empty()) spots.push_back("The latest records, which cannot be stored: " + problem);
  return !killed.empty() || !problem.empty();
}

/// Where no name has statistics at every step, a failure can come and go unseen.
void add_coverage(const RankSurvey& survey, std::vector<std::string>& spots) {
  std::optional<double> best_share;
  for (const auto& [key, track] : survey.tracks()) {
    if (is_logged(track.family) || std::get<1>(key) != train_mode) continue;
    const auto span = static_cast<double>(steps_between(track.first_step, track.last_step)) + 1;
    const auto judged = std::max(track.with_stats.count(), track.with_summary.count());
    best_share = std::max(best_share.value_or(0), static_cast<double>(judged) / span);
  }
  if (best_share == 0) {
    spots.emplace_back(
        "Statistics of tensors, without which only logged numbers can show a spike.");
  } else if (best_share && *best_share < 0.9) {
    spots.push_back(
        fmt::format("Statistics of tensors in {:.3g}% of the steps.", 100 * (1 - *best_share)));
  }
}

/// A schedule that leaves steps out may have left out the real beginning.
void add_schedule(const Reader& reader, const StepTensor& culprit,
                  std::vector<std::string>& spots) {
  const auto steps = reader.steps(culprit.name, {.mode = std::string(culprit.mode),
                                                 .rank = culprit.rank,
                                                 .attempt = culprit.attempt,
                                                 .stop = culprit.step});
  if (!steps.empty() && steps.back() + 1 < culprit.step) {
    spots.push_back(fmt::format("{} in {}, so it may have begun there.", culprit.name,
                                steps_text(steps.back() + 1, culprit.step - 1)));
  }
}

}  // namespace

void add_blind_spots(const Reader& reader, const Sight& sight, Diagnosis& diagnosis) {
  std::vector<std::string>& spots = diagnosis.not_captured;
  // What no listener was asked for leaves no step unseen.
  if (const Names untaken = never_taken(reader, sight.survey); !untaken.empty()) {
    spots.push_back(fmt::format("No listener took: {}.", summary_of(untaken)));
  }
  const std::size_t before = spots.size();
  if (!diagnosis.step) {
    add_coverage(sight.survey, spots);
    if (!sight.alerts_enabled)
      spots.emplace_back("Alerts, so only losses were checked for spikes.");
  } else if (sight.tensors.empty()) {
    spots.push_back(fmt::format("Anything of step {}.", *diagnosis.step));
  } else if (const Names absent = absent_from_step(sight.survey, sight.tensors); !absent.empty()) {
    spots.push_back(fmt::format("In this step, though in others: {}.", summary_of(absent)));
  }
  if (sight.failure != nullptr) add_schedule(reader, sight.failure->culprit(), spots);
  const bool has_gaps = add_gaps(reader, sight.query, spots);
  diagnosis.records_lost = add_unseen_ends(reader, sight.query, spots) || has_gaps;
  if (spots.size() > before) diagnosis.complete = false;
}

}  // namespace tensortap::detail
