#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "commands.h"
#include "json.h"
#include "not_found.h"
#include "report.h"
#include "tensortap/core/text.h"
#include "tensortap/sdk/curves.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

/// All that a run knows of one name at one step.
struct Shown {
  std::int64_t step = 0;
  std::optional<Record> tensor;
  std::optional<Stats> stats;
  std::optional<Histogram> histogram;
  std::vector<SummaryArray> summaries;
};

/// Why a record that was due is missing, as a sentence, or empty if none was lost.
std::string explain_loss(const Reader& reader, const Options& options) {
  for (const Gap& gap : reader.gaps(options.name, options.query)) {
    if (options.step && (*options.step < gap.first_step || *options.step > gap.last_step)) continue;
    return fmt::format(" It lost {} in steps {}: {}.", detail::count_of(gap.count, "record"),
                       format_steps(gap.first_step, gap.last_step), gap.reason);
  }
  return "";
}

[[noreturn]] void throw_unknown_name(const Reader& reader, const Options& options) {
  const std::string loss = explain_loss(reader, options);
  if (loss.empty() && !std::ranges::binary_search(reader.names(), options.name)) {
    throw BadValueError(fmt::format("the run has no name '{}'. {}", options.name,
                                    suggest_names(reader, options.name)));
  }
  throw BadValueError(fmt::format("'{}' has no record{}.{} The run's modes: {}. Its ranks: {}.",
                                  options.name, describe_filters(options.query), loss,
                                  fmt::join(reader.modes(), ", "),
                                  fmt::join(reader.ranks(), ", ")));
}

std::int64_t choose_step(const Reader& reader, const Options& options) {
  const auto steps = reader.steps(options.name, options.query);
  if (steps.empty()) throw_unknown_name(reader, options);
  if (!options.step) {
    const auto counted = detail::history_steps(reader, options.name, options.query);
    return (counted.empty() ? steps : counted).back();
  }
  const std::int64_t step = *options.step;
  const auto after = std::ranges::lower_bound(steps, step);
  if (after != steps.end() && *after == step) return step;
  const auto from = after == steps.begin() ? after : after - 1;
  const auto to = after == steps.end() ? after : after + 1;
  throw BadValueError(fmt::format("'{}' has no record at step {}{}.{} Nearest steps: {}",
                                  options.name, step, describe_filters(options.query),
                                  explain_loss(reader, options), fmt::join(from, to, ", ")));
}

/// Nothing without a whole tensor, or where the ranks hold different data, whose statistics still
/// merge.
std::optional<Record> load_if_one(const Reader& reader, const Options& options, std::int64_t step) {
  try {
    Query whole = options.query;
    whole.kind = Kind::tensor;
    return reader.load(options.name, step, whole);
  } catch (const BadValueError&) {
    if (options.query.rank != all_ranks) throw;
    return std::nullopt;
  }
}

void print_json(const Shown& shown, const Options& options) {
  std::vector<Json::Member> members{{"name", options.name}, {"step", shown.step}};
  Json values;
  if (shown.tensor) {
    members = json_members(*shown.tensor);
    std::vector<Json> first;
    for (const Value& value : first_values(*shown.tensor, options.values)) {
      first.push_back(value.json);
    }
    values = Json::array(first);
  }
  members.emplace_back("values", values);
  members.emplace_back("stats", shown.stats ? to_json(*shown.stats) : Json());
  members.emplace_back("histogram", shown.histogram ? to_json(*shown.histogram) : Json());
  std::vector<Json> summaries(shown.summaries.size());
  std::ranges::transform(shown.summaries, summaries.begin(),
                         [](const SummaryArray& summary) { return to_json(summary); });
  members.emplace_back("summaries", Json::array(summaries));
  print_line(Json::object(members).text());
}

void add_tensor(Table& table, const Record& record, std::size_t most_values) {
  table.add(
      {"tensor", fmt::format("{} {}{}{}", to_string(record.dtype),
                             detail::format_shape(record.shape), record.sparse ? ", sparse" : "",
                             record.lossy ? ", changed by lossy compression" : "")});
  table.add({"recorded", fmt::format("{}, mode {}, rank {}, attempt {}, call {}",
                                     format_time(record.ns_since_epoch), record.mode, record.rank,
                                     record.attempt, record.call)});
  std::vector<std::string> words;
  for (const Value& value : first_values(record, most_values)) words.push_back(value.text);
  if (words.empty()) return;
  if (words.size() * element_size(record.dtype) < record.bytes.size()) words.emplace_back("...");
  table.add({"values", fmt::format("{}", fmt::join(words, "  "))});
}

void add_stats(Table& table, const Stats& stats) {
  table.add({"count", fmt::format("{}  (zero {}, nan {}, +inf {}, -inf {})", stats.count,
                                  stats.zero, stats.nan, stats.posinf, stats.neginf)});
  table.add({"range", fmt::format("{} to {}  (absmax {})", format_number(stats.min),
                                  format_number(stats.max), format_number(stats.absmax()))});
  table.add({"mean", fmt::format("{}  (std {}, rms {}, l2 {})", format_number(stats.mean),
                                 format_number(stats.std), format_number(stats.rms()),
                                 format_number(stats.l2()))});
}

void add_quantiles(Table& table, const Histogram& histogram) {
  std::vector<std::string> words;
  for (const int percent : {1, 25, 50, 75, 99}) {
    words.push_back(fmt::format("{}%: {:.2g}", percent, histogram.quantile(percent / 100.0)));
  }
  table.add({"quantiles", fmt::format("{}", fmt::join(words, "  "))});
}

void add_summary(Table& table, const SummaryArray& summary, std::size_t most_values) {
  table.add({std::string(to_string(summary.kind)),
             summary.shape.empty() ? "" : detail::format_shape(summary.shape)});
  for (const auto& [name, values] : statistics_of(summary)) {
    std::vector<std::string> words(std::min(most_values, values.size()));
    std::transform(values.begin(), values.begin() + std::ssize(words), words.begin(),
                   format_number);
    if (words.size() < values.size()) words.emplace_back("...");
    table.add({fmt::format("  {}", name), fmt::format("{}", fmt::join(words, "  "))});
  }
  if (const auto hash = hash_of(summary)) table.add({"  hash", *hash});
}

void print_text(const Shown& shown, const Options& options) {
  print_line(fmt::format("{} at step {}", options.name, shown.step));
  Table table("<<");
  if (shown.tensor) {
    add_tensor(table, *shown.tensor, options.values);
  } else if (options.query.rank != all_ranks) {
    table.add({"tensor", "not stored whole at this step"});
  }
  const bool one_number = shown.tensor && shown.stats && shown.stats->count == 1;
  if (shown.stats && !one_number) add_stats(table, *shown.stats);
  if (shown.histogram && !shown.histogram->counts.empty() && !one_number) {
    add_quantiles(table, *shown.histogram);
  }
  for (const SummaryArray& summary : shown.summaries) add_summary(table, summary, options.values);
  table.print("  ");
}

}  // namespace

Exit show(const Options& options) {
  const Reader reader(options.run);
  const std::int64_t step = choose_step(reader, options);
  detail::StepStatistics statistics =
      detail::step_statistics(reader, options.name, step, options.query);
  const Shown shown{.step = step,
                    .tensor = load_if_one(reader, options, step),
                    .stats = statistics.stats,
                    .histogram = reader.histogram(options.name, step, options.query),
                    .summaries = std::move(statistics.summaries)};
  if (options.json) {
    print_json(shown, options);
  } else {
    print_text(shown, options);
  }
  return Exit::done;
}

}  // namespace tensortap::cli
