// The only file that includes CLI11, which is slow to compile.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "commands.h"
#include "python_commands.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/text.h"
#include "terminal.h"
#include "whole_number.h"

namespace tensortap::cli {
namespace {

using Command = Exit (*)(const Options&);

/// CLI11's own conversion reads 010 as octal, and wraps or clamps what is out of range.
template <typename Target, typename Number>
void add_number(CLI::App& command, const std::string& flag, Target& target, Number least,
                const std::string& help) {
  const auto parse = [&target, flag, least](const std::string& text) {
    target = whole_number<Number>(flag, text, least);
  };
  command.add_option_function<std::string>(flag, parse, help)->type_name("N");
}

void add_query(CLI::App& command, Query& query) {
  command.add_option("--mode", query.mode, "Only this mode, such as train or validate");
  const auto parse_rank = [&query](const std::string& text) {
    query.rank = text == "all" ? all_ranks : whole_number<int>("--rank", text, 0);
  };
  command.add_option_function<std::string>("--rank", parse_rank, "Only this rank, or `all`")
      ->type_name("N");
  add_number(command, "--attempt", query.attempt, 0, "Only this attempt of a resumed run");
}

void add_selection(CLI::App& command, Options& options) {
  command.add_option("PATTERN", options.pattern, "Only the names that match, such as 'act/*'");
  const auto parse_kind = [&options](const std::string& text) {
    options.query.kind = detail::parse_kind(text);
  };
  std::vector<std::string> kinds{std::string(to_string(Kind::tensor))};
  for (const detail::Reducer* reducer : detail::reducers()) kinds.emplace_back(reducer->name);
  command.add_option_function<std::string>("--kind", parse_kind, "Only records of this kind")
      ->check(CLI::IsMember(kinds));
  add_query(command, options.query);
}

void add_show_options(CLI::App& command, Options& options) {
  command.add_option("NAME", options.name, "A name that `tensortap ls` lists")->required();
  const auto parse_step = [&options](const std::string& text) {
    options.step = whole_number("the step", text, std::numeric_limits<std::int64_t>::min());
  };
  command.add_option_function<std::string>("STEP,--step", parse_step, "The step (default: last)")
      ->type_name("N");
  add_query(command, options.query);
  add_number(command, "--call", options.query.call, std::uint32_t{0}, "Only this call in the step");
  add_number(command, "--values", options.values, std::size_t{0},
             "How many of the first values to print (default: 8)");
}

void add_tail_options(CLI::App& command, Options& options) {
  add_selection(command, options);
  command.add_flag("--from-start", options.from_start, "Begin with the records already stored");
  command.add_option("--timeout", options.timeout_seconds, "End after this long without a record")
      ->type_name("SECONDS");
  add_number(command, "--count", options.count, std::uint64_t{1}, "End after this many records");
}

void add_analysis_options(CLI::App& command, Options& options) {
  constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  add_query(command, options.query);
  add_number(command, "--start", options.query.start, lowest, "The first step to look at");
  add_number(command, "--stop", options.query.stop, lowest, "The first step to leave out");
}

void add_diagnose_options(CLI::App& command, Options& options) {
  add_number(command, "--step", options.step, std::numeric_limits<std::int64_t>::min(),
             "The step to explain (default: the first that went wrong)");
  add_analysis_options(command, options);
}

void add_diff_options(CLI::App& command, Options& options) {
  command.add_option("OTHER", options.other_run, "The run to compare it with")->required();
  command.add_option("PATTERN", options.pattern, "Only the names that match, such as 'act/*'");
  command.add_option("--exclude", options.exclude, "Not the names that match; may be repeated")
      ->allow_extra_args(false)
      ->type_name("PATTERN");
  command
      .add_option("--rename", options.rename,
                  "Rename OTHER's names, as in 'blocks.*=h.*'; may be repeated")
      ->allow_extra_args(false)
      ->type_name("OLD=NEW");
  command.add_option("--match", options.match, "Pair tensors by name, or by their order and shape")
      ->check(CLI::IsMember({"name", "order"}));
  command.add_option("--rtol", options.rtol, "The relative tolerance (default: 1e-5)");
  command.add_option("--atol", options.atol, "The absolute tolerance (default: 1e-8)");
  add_analysis_options(command, options);
}

CLI::App& add_steering_options(CLI::App& command, Options& options) {
  add_number(command, "--rank", options.query.rank, 0, "Only this rank (default: every live one)");
  command
      .add_option("--timeout", options.timeout_seconds,
                  "How long to wait for the answer (default: 60)")
      ->type_name("SECONDS");
  return command;
}

void add_set_options(CLI::App& command, Options& options) {
  add_steering_options(command, options);
  command.add_option("KEY", options.name, "A setting that can change mid-run")->required();
  command.add_option("VALUE", options.value, "Its new value, in YAML or JSON");
}

void add_peek_options(CLI::App& command, Options& options) {
  add_steering_options(command, options);
  command.add_option("NAME", options.name, "A name in available_tensor_names.txt")->required();
  add_number(command, "--values", options.values, std::size_t{0},
             "How many of the first values to print (default: 8)");
}

void add_commands(CLI::App& app, Options& options, Command& chosen) {
  const auto add = [&](const std::string& name, Command command,
                       const std::string& summary) -> CLI::App& {
    CLI::App& parser = *app.add_subcommand(name, summary)->group("Commands");
    parser.add_option("RUN", options.run, "The run's folder")->required();
    parser.add_flag("--json", options.json, "Report in JSON");
    parser.callback([&chosen, command] { chosen = command; });
    return parser;
  };
  add_selection(add("ls", ls, "List the names in a run"), options);
  add_show_options(add("show", show, "Show one tensor's statistics and values"), options);
  add_tail_options(add("tail", tail, "Print new records until the run ends"), options);
  add("status", status, "Show the run's state, and what is missing and why");
  add_diagnose_options(add("diagnose", diagnose, "Explain the first NaN or spike, or any step"),
                       options);
  add_diff_options(add("diff", diff, "Find where two runs part"), options);
  add("verify", verify, "Check every checksum");
  add("recover", recover, "Store what a killed job left in shared memory");
  add_set_options(add("set", set, "Change a running job's setting from its next step on"), options);
  add_peek_options(add("peek", peek, "Fetch any tensor of a running job's next step"), options);
  add_steering_options(add("trigger", trigger, "Keep a running job's flight recorder window"),
                       options)
      .add_option("REASON,--reason", options.value, "Why, for the run's record");
  // Listed for the help only: main hands them on before any parsing.
  for (const auto& [name, summary] : python_commands()) {
    app.add_subcommand(std::string(name), std::string(summary))->group("Commands that use Python");
  }
}

void check_command_name(const CLI::App& app, std::string_view name) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == name) return;
    names.push_back(command->get_name());
  }
  const auto near = detail::nearest(name, names, 1);
  throw BadValueError(fmt::format("there is no command '{}'. {}`tensortap --help` lists them.",
                                  name,
                                  near.empty() ? "" : "Did you mean '" + near.front() + "'? "));
}

}  // namespace

Exit run_command(int argc, char** argv) {
  CLI::App app("Reads the tensors that tensortap captures from a training job.", "tensortap");
  app.set_version_flag("--version", "tensortap " TENSORTAP_VERSION, "Print the version and exit");
  app.require_subcommand(0, 1);
  Options options;
  Command chosen = nullptr;
  add_commands(app, options, chosen);
  app.footer("Start with `tensortap demo`. Exit status: 0 done, 1 a finding, 2 an error.");

  const bool names_command = argc > 1 && argv[1][0] != '-';
  if (names_command) check_command_name(app, argv[1]);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    print_line(version.what());
    return Exit::done;
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return Exit::done;
  } catch (const CLI::ParseError& error) {
    throw BadValueError(fmt::format("{}. See `tensortap {}--help`.", error.what(),
                                    names_command ? std::string(argv[1]) + " " : ""));
  }
  if (chosen != nullptr) return chosen(options);
  print(app.help());
  return Exit::error;
}

}  // namespace tensortap::cli
