// `set`, `peek` and `trigger`: each leaves a request for every live rank, and waits for answers.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "commands.h"
#include "json.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/request_files.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

namespace fs = std::filesystem;
using detail::Answer;
using detail::Request;

constexpr double default_timeout = 60;
constexpr const char* compiled_note =
    "The job uses torch.compile, so module inputs, outputs and their gradients are reached only "
    "where a listener selected them when the model was compiled.";
constexpr const char* still_waiting =
    "no answer yet. The request stands, and is carried out once the writer and the job go on. "
    "--timeout waits longer.";

struct Asked {
  detail::AttemptId attempt;
  std::string id;
  std::optional<Answer> answer{};

  [[nodiscard]] bool done() const { return answer && answer->done; }
  [[nodiscard]] std::string message() const { return answer ? answer->message : still_waiting; }
};

std::vector<detail::AttemptId> live_attempts(const Reader& reader, const Options& options) {
  const std::optional<int> wanted = options.query.rank;
  const Status status = reader.status();
  std::vector<detail::AttemptId> live;
  for (const RankStatus& rank : status.ranks) {
    if (wanted && wanted != rank.rank) continue;
    if (rank.state == RunState::running) {
      live.push_back({rank.rank, rank.attempt});
    } else if (wanted) {
      throw BadValueError(
          fmt::format("rank {} is not live: it has {}.", rank.rank, to_string(rank.state)));
    }
  }
  if (!live.empty()) return live;
  if (wanted) {
    throw BadValueError(fmt::format("the run has no rank {}. Its ranks: {}.", *wanted,
                                    fmt::join(reader.ranks(), ", ")));
  }
  throw BadValueError(
      fmt::format("the run is not live: it has {}. Only a running job can be steered.",
                  status.ranks.empty() ? "not begun" : to_string(status.state)));
}

std::vector<Asked> ask_ranks(const Reader& reader, const Options& options, const Request& request) {
  const std::chrono::duration<double> timeout(options.timeout_seconds.value_or(default_timeout));
  if (std::isnan(timeout.count()) || timeout.count() < 0) {
    throw BadValueError("--timeout must be 0 or more seconds.");
  }
  const auto folder_of = [&](detail::AttemptId id) { return attempt_folder(reader.path(), id); };
  // Every folder is checked before any rank is asked.
  const std::vector<detail::AttemptId> live = live_attempts(reader, options);
  for (const detail::AttemptId id : live) static_cast<void>(detail::RequestFolder(folder_of(id)));
  std::vector<Asked> asked;
  asked.reserve(live.size());
  for (const detail::AttemptId id : live) {
    asked.push_back({id, detail::RequestFolder(folder_of(id)).submit(request)});
  }

  const auto began = detail::Clock::now();
  while (!std::ranges::all_of(asked, [](const Asked& each) { return each.answer.has_value(); }) &&
         detail::Clock::now() - began < timeout) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    for (Asked& each : asked) {
      if (each.answer) continue;
      // The state first: the writer answers before it says that the job has ended.
      const bool ended = read_status(reader.path(), each.attempt).state != RunState::running;
      each.answer = detail::read_answer(folder_of(each.attempt), each.id);
      if (ended && !each.answer) {
        each.answer = {.request = request, .message = "the job ended before it could answer."};
      }
    }
  }
  return asked;
}

Json answer_json(const Asked& asked) {
  const char* outcome = asked.done() ? "done" : "refused";
  return Json::object({{"rank", asked.attempt.rank},
                       {"attempt", asked.attempt.attempt},
                       {"outcome", asked.answer ? outcome : "waiting"},
                       {"step", asked.answer ? asked.answer->step : std::nullopt},
                       {"compiled", asked.answer && asked.answer->compiled},
                       {"message", asked.message()}});
}

/// `describe` words an answer that says it is done.
template <typename Describe>
Exit report_answers(const std::vector<Asked>& asked, const Options& options,
                    const Describe& describe) {
  std::vector<Json> ranks;
  for (const Asked& each : asked) {
    ranks.push_back(answer_json(each));
    if (!each.answer || !each.answer->done) {
      note(fmt::format("rank {}: {}", each.attempt.rank, each.message()));
    } else if (!options.json) {
      print_line(fmt::format("rank {}: {}", each.attempt.rank, describe(*each.answer)));
    }
  }
  if (options.json) print_line(Json::object({{"ranks", Json::array(ranks)}}).text());
  return std::ranges::all_of(asked, &Asked::done) ? Exit::done : Exit::error;
}

std::vector<std::string> available_names(const Reader& reader, detail::AttemptId id) {
  const fs::path folder = id.rank == 0 ? reader.path() : attempt_folder(reader.path(), id);
  const std::string text = detail::read_file(folder / "available_tensor_names.txt").value_or("");
  std::vector<std::string> names;
  for (std::size_t start = 0; start < text.size();) {
    names.push_back(text.substr(start, text.find('\t', start) - start));
    start = std::min(text.find('\n', start), text.size()) + 1;
  }
  return names;
}

std::string why_missing(const Reader& reader, const Options& peeked, const Asked& asked) {
  const std::int64_t step = peeked.step.value_or(0);
  const std::string missing =
      fmt::format("step {} ({}) gave no '{}'.", step, peeked.query.mode.value_or(""), peeked.name);
  for (const Gap& gap : reader.gaps(peeked.name, peeked.query)) {
    if (gap.kind == Kind::tensor && gap.first_step <= step && step <= gap.last_step) {
      return fmt::format("{} It was lost: {}.", missing, gap.reason);
    }
  }
  const std::vector<std::string> names = available_names(reader, asked.attempt);
  std::string advice =
      asked.answer && asked.answer->compiled ? std::string(" ") + compiled_note : "";
  if (std::ranges::count(names, peeked.name) == 0) {
    const auto near = detail::nearest(peeked.name, names, 3);
    advice += near.empty() ? " available_tensor_names.txt lists the names."
                           : fmt::format(" Nearest: {}", fmt::join(near, ", "));
  }
  return missing + advice;
}

}  // namespace

Exit set(const Options& options) {
  Request request{.id = "", .command = "set", .subject = options.name, .value = ""};
  const std::size_t equals = options.name.find('=');
  if (options.value) {
    request.value = *options.value;
  } else if (equals != std::string::npos) {
    request.subject = options.name.substr(0, equals);
    request.value = options.name.substr(equals + 1);
  } else {
    throw BadValueError("set needs a key and a value, as in: tensortap set RUN ring.on_full drop");
  }
  const auto asked = ask_ranks(Reader(options.run), options, request);
  const Exit exit = report_answers(asked, options, [&](const Answer& answer) {
    return fmt::format("{} is set from step {} on.", request.subject, answer.step.value_or(0));
  });
  const auto compiled = [](const Asked& each) { return each.answer && each.answer->compiled; };
  if (!options.json && std::ranges::any_of(asked, compiled)) print_line(compiled_note);
  return exit;
}

Exit trigger(const Options& options) {
  const Request request{.id = "",
                        .command = "trigger",
                        .subject = options.value.value_or("tensortap trigger"),
                        .value = ""};
  return report_answers(ask_ranks(Reader(options.run), options, request), options,
                        [](const Answer& answer) { return answer.message; });
}

Exit peek(const Options& options) {
  const Reader reader(options.run);
  const Request request{.id = "", .command = "peek", .subject = options.name, .value = ""};
  bool shown = false;
  bool answered = true;
  for (const Asked& each : ask_ranks(reader, options, request)) {
    if (!each.answer || !each.answer->done) {
      note(fmt::format("rank {}: {}", each.attempt.rank, each.message()));
      answered = false;
      continue;
    }
    Options peeked = options;
    peeked.step = each.answer->step;
    peeked.query = {
        .mode = each.answer->mode, .rank = each.attempt.rank, .attempt = each.attempt.attempt};
    Query whole = peeked.query;
    whole.kind = Kind::tensor;
    whole.start = peeked.step;
    const std::vector<std::int64_t> steps = reader.steps(options.name, whole);
    if (steps.empty() || steps.front() != peeked.step) {
      note(fmt::format("rank {}: {}", each.attempt.rank, why_missing(reader, peeked, each)));
      continue;
    }
    show(peeked);
    shown = true;
  }
  // Under pipeline parallelism only some ranks have the name.
  return shown && answered ? Exit::done : Exit::error;
}

}  // namespace tensortap::cli
