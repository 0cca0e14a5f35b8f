#include "analysis/blind_spots.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/wording.h"
#include "tensortap/core/file.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

using Names = std::set<std::string, std::less<>>;

std::string_view without_listener(std::string_view name) {
  return name.substr(role_of(name).prefix.size());
}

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

Names never_taken(const Reader& reader, const RankHistory& history) {
  Names taken;
  for (const auto& [key, track] : history.tracks()) {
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

Names absent_from_step(const RankHistory& history, const Failure& failure) {
  const Entry& culprit = failure.culprit();
  Names names;
  for (const auto& [key, track] : history.tracks()) {
    const auto& [name, mode, attempt] = key;
    const bool is_tensor = !is_logged(track.family);
    if (is_tensor && mode == culprit.mode && attempt == culprit.attempt) {
      names.emplace(without_listener(name));
    }
  }
  for (const Entry& entry : failure.entries) names.erase(std::string(without_listener(entry.name)));
  return names;
}

void add_gaps(const Reader& reader, int rank, const Failure* failure,
              std::vector<std::string>& spots) {
  Query query;
  if (failure != nullptr) query = {.rank = rank, .attempt = failure->culprit().attempt};
  std::map<std::string, Gap> by_reason;
  for (const Gap& gap : reader.gaps({}, query)) {
    // Thinning keeps the non-finite statistics.
    if (gap.reason == "thinned" ||
        (failure != nullptr && gap.first_step > failure->culprit().step)) {
      continue;
    }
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
}

/// A schedule that leaves steps out may have left out the real beginning.
void add_schedule(const Reader& reader, const Entry& culprit, std::vector<std::string>& spots) {
  const auto steps = reader.steps(culprit.name, {.mode = culprit.mode,
                                                 .rank = culprit.rank,
                                                 .attempt = culprit.attempt,
                                                 .stop = culprit.step});
  if (!steps.empty() && steps.back() + 1 < culprit.step) {
    spots.push_back(fmt::format("{} in {}, so it may have begun there.", culprit.name,
                                steps_text(steps.back() + 1, culprit.step - 1)));
  }
}

}  // namespace

std::vector<std::string> blind_spots(const Reader& reader, int rank, const RankHistory& history,
                                     const Failure* failure, const DamageVisitor& on_damage) {
  std::vector<std::string> spots;
  try {
    if (failure != nullptr) {
      if (const Names absent = absent_from_step(history, *failure); !absent.empty()) {
        spots.push_back(fmt::format("In this step, though in others: {}.", summary_of(absent)));
      }
      add_schedule(reader, failure->culprit(), spots);
    }
    if (const Names untaken = never_taken(reader, history); !untaken.empty()) {
      spots.push_back(fmt::format("No listener took: {}.", summary_of(untaken)));
    }
    add_gaps(reader, rank, failure, spots);
  } catch (const DamageError& error) {
    on_damage(error);
  }
  return spots;
}

}  // namespace tensortap::detail
