#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "alert_report.h"
#include "commands.h"
#include "json.h"
#include "loss_advice.h"
#include "report.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/sdk/survey.h"
#include "terminal.h"
#include "trigger_report.h"

namespace tensortap::cli {
namespace {

constexpr std::size_t most_gaps_shown = 10;
constexpr int most_ranks_expected = 1 << 20;
constexpr std::chrono::seconds silent_writer{10};

std::vector<Json::Member> members_of_state(RunState state, const Counts& counts) {
  std::vector<Json::Member> losses;
  losses.reserve(counts.losses.size());
  for (const auto& [reason, count] : counts.losses) losses.emplace_back(reason, count);
  return {{"state", to_string(state)},     {"attempted", counts.attempted},
          {"stored", counts.stored},       {"dropped", counts.dropped},
          {"abandoned", counts.abandoned}, {"pending", counts.pending},
          {"losses", Json::object(losses)}};
}

Json to_json(const RankStatus& rank) {
  auto members = members_of_state(rank.state, rank);
  members.insert(members.begin(), {"rank", rank.rank});
  members.insert(members.end(), {{"attempt", rank.attempt},
                                 {"cause", rank.cause},
                                 {"problem", rank.problem},
                                 {"host", rank.host},
                                 {"trainer_pid", rank.trainer_pid},
                                 {"writer_pid", rank.writer_pid},
                                 {"step", rank.step},
                                 {"ring_fill", rank.ring_fill},
                                 {"heartbeat_ns", rank.heartbeat_ns},
                                 {"last_records_unknown", rank.last_records_unknown}});
  return Json::object(members);
}

Json to_json(const Gap& gap) {
  return Json::object({{"name", gap.name},
                       {"kind", to_string(gap.kind)},
                       {"mode", gap.mode},
                       {"first_step", gap.first_step},
                       {"last_step", gap.last_step},
                       {"count", gap.count},
                       {"reason", gap.reason},
                       {"rank", gap.rank},
                       {"attempt", gap.attempt}});
}

template <typename T>
Json to_json(const std::vector<T>& values) {
  std::vector<Json> elements;
  elements.reserve(values.size());
  for (const T& value : values) elements.push_back(to_json(value));
  return Json::array(elements);
}

void print_ranks(const Status& status) {
  Table table("><>>>>><");
  table.add({"RANK", "STATE", "ATTEMPT", "STEP", "STORED", "LOST", "RING", "HOST"});
  for (const RankStatus& rank : status.ranks) {
    const bool running = rank.state == RunState::running;
    table.add({std::to_string(rank.rank), std::string(to_string(rank.state)),
               std::to_string(rank.attempt), rank.step ? std::to_string(*rank.step) : "-",
               std::to_string(rank.stored), std::to_string(rank.dropped + rank.abandoned),
               running ? fmt::format("{:.0f}%", 100 * rank.ring_fill) : "-", rank.host});
  }
  print_line();
  table.print();
}

/// Those that should record, by the first rank's account, and have no part in the run.
std::vector<int> absent_ranks(const Reader& reader, const Status& status) {
  if (status.ranks.empty()) return {};
  const RankStatus& first = status.ranks.front();
  const auto info =
      detail::read_attempt_info(detail::attempt_folder(reader.path(), {first.rank, first.attempt}));
  const auto settings = nlohmann::json::parse(info.settings);
  const auto chosen =
      settings.value(nlohmann::json::json_pointer("/capture/ranks"), nlohmann::json());
  std::vector<int> absent;
  for (int rank = 0; rank < std::min(info.world_size, most_ranks_expected); ++rank) {
    if (chosen.is_array() && std::find(chosen.begin(), chosen.end(), rank) == chosen.end())
      continue;
    if (!std::ranges::binary_search(status.ranks, rank, {}, &RankStatus::rank))
      absent.push_back(rank);
  }
  return absent;
}

void print_absent(std::span<const int> ranks) {
  constexpr std::size_t most_shown = 8;
  if (ranks.empty()) return;
  const auto shown = ranks.first(std::min(ranks.size(), most_shown));
  print_line(fmt::format("{} of the job never opened the run, or not yet: {}{}",
                         detail::count_of(ranks.size(), "rank"), fmt::join(shown, ", "),
                         shown.size() < ranks.size() ? ", ..." : ""));
}

/// What is wrong with each rank now, a sentence each.
std::vector<std::string> troubles(const Status& status, std::string_view run) {
  std::vector<std::string> lines;
  const bool several = std::ranges::count(status.ranks, RunState::crashed, &RankStatus::state) > 1;
  std::vector<RankStatus> ranks = status.ranks;
  std::ranges::stable_partition(
      ranks, [&](const RankStatus& rank) { return rank.rank == status.first_crashed; });
  for (const RankStatus& rank : ranks) {
    const std::chrono::nanoseconds silence(detail::now_ns_since_epoch() - rank.heartbeat_ns);
    if (rank.state == RunState::crashed && status.first_crashed) {
      const bool first = several && rank.rank == status.first_crashed;
      lines.push_back(
          fmt::format("Rank {} crashed{}: {}", rank.rank, first ? " first" : "", rank.cause));
      if (rank.last_records_unknown) {
        lines.emplace_back(
            "  Its last records may be missing, and the counts do not include them.");
        lines.push_back(fmt::format("  Its ring may still hold them. On {}: tensortap recover {}",
                                    rank.host, shell_word(run)));
      }
    } else if (rank.state == RunState::running && silence > silent_writer) {
      lines.push_back(fmt::format(
          "Rank {}'s writer has not reported for {}: check that it and the disk are working.",
          rank.rank, detail::format_duration(std::chrono::floor<std::chrono::seconds>(silence))));
    }
    if (!rank.problem.empty()) {
      lines.push_back(fmt::format("Rank {}: {}", rank.rank, rank.problem));
    }
  }
  return lines;
}

void print_losses(const Status& status, const std::vector<Gap>& gaps) {
  std::map<std::string, std::uint64_t> reasons = status.losses;
  for (const Gap& gap : gaps) {
    if (!status.losses.contains(gap.reason)) reasons[gap.reason] += gap.count;
  }
  for (const auto& [reason, count] : reasons) {
    const Advice advice = advice_for(reason);
    print_line();
    print_line(fmt::format("Missing {} ({}). {}", detail::count_of(count, "record"), reason,
                           advice.cause));
    if (!advice.way_out.empty()) print_line(fmt::format("  {}", advice.way_out));
  }
}

void print_gaps(std::vector<Gap> gaps) {
  if (gaps.empty()) return;
  std::ranges::stable_sort(gaps, std::greater(), &Gap::count);
  Table table("<<<><><");
  table.add({"MISSING", "KIND", "MODE", "RANK", "STEPS", "RECORDS", "REASON"});
  const std::size_t shown = std::min(gaps.size(), most_gaps_shown);
  for (const Gap& gap : std::span(gaps).first(shown)) {
    table.add({gap.name.empty() ? "(unknown)" : gap.name, std::string(to_string(gap.kind)),
               gap.mode, std::to_string(gap.rank), format_steps(gap.first_step, gap.last_step),
               std::to_string(gap.count), gap.reason});
  }
  print_line();
  table.print();
  if (shown < gaps.size()) {
    print_line(fmt::format("and {} more, which --json lists", gaps.size() - shown));
  }
}

}  // namespace

Exit status(const Options& options) {
  const Reader reader(options.run);
  const Status status = reader.status();
  auto problems = troubles(status, options.run);
  const std::string replicas = detail::describe_replica_mismatch(reader);
  if (!replicas.empty()) problems.push_back(replicas);
  for (const detail::DamagedFile& damaged : detail::find_damaged_files(reader.path())) {
    problems.push_back(damaged.message);
  }
  const std::vector<Gap> gaps = reader.gaps();
  const AlertReport alerts(reader);
  if (options.json) {
    auto members = members_of_state(status.state, status);
    members.emplace_back("ranks", to_json(status.ranks));
    members.emplace_back("first_crashed", status.first_crashed);
    members.emplace_back("bytes_per_second", status.bytes_per_second);
    members.emplace_back("seconds_until_full", status.seconds_until_full);
    members.emplace_back("replica_mismatch", replicas.empty() ? Json() : Json(replicas));
    members.emplace_back("triggers", triggers_json(reader));
    members.emplace_back("gaps", to_json(gaps));
    members.emplace_back("alerts", alerts.json());
    print_line(Json::object(members).text());
  } else {
    print_line(fmt::format("{}: {}", options.run, to_string(status.state)));
    print_line(fmt::format("{} attempted: {} stored, {} dropped, {} abandoned{}",
                           detail::count_of(status.attempted, "record"), status.stored,
                           status.dropped, status.abandoned,
                           status.pending > 0 ? fmt::format(", {} pending", status.pending) : ""));
    if (status.bytes_per_second && status.seconds_until_full) {
      print_line(detail::describe_growth(*status.bytes_per_second, *status.seconds_until_full));
    }
    if (!status.ranks.empty()) print_ranks(status);
    print_absent(absent_ranks(reader, status));
    if (!problems.empty()) print_line();
    for (const std::string& problem : problems) print_line(problem);
    alerts.print(options.run);
    print_triggers(reader);
    print_losses(status, gaps);
    print_gaps(gaps);
  }
  const bool lost = status.dropped + status.abandoned > 0;
  return lost || alerts.is_finding() || !problems.empty() ? Exit::finding : Exit::done;
}

}  // namespace tensortap::cli
