#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>
#include <string>

#include "commands.h"
#include "json.h"
#include "not_found.h"
#include "report.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/core/text.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

using Seconds = std::chrono::duration<double>;

/// Waits in short turns, so that it notices a pipe that closes while the run is quiet.
std::optional<Record> wait_for_record(Follower& follower, Seconds timeout) {
  if (auto ready = follower.next(std::chrono::nanoseconds(0))) return ready;
  flush_output();
  const auto start = std::chrono::steady_clock::now();
  while (!follower.ended()) {
    const Seconds left = timeout - (std::chrono::steady_clock::now() - start);
    if (left <= Seconds(0)) break;
    check_output_is_read();
    const Seconds turn = std::min(left, Seconds(0.2));
    if (auto record = follower.next(std::chrono::ceil<std::chrono::nanoseconds>(turn))) {
      return record;
    }
  }
  return std::nullopt;
}

std::uint64_t element_count(const Record& record) {
  return TensorView{.shape = record.shape}.element_count();
}

std::optional<Value> only_value(const Record& record) {
  const auto values = first_values(record, element_count(record) == 1 ? 1 : 0);
  return values.empty() ? std::nullopt : std::optional(values.front());
}

std::optional<Stats> stats_of(const Record& record) {
  if (record.kind != Kind::tensor) return record.stats;
  if (!record.sparse) return compute_stats(record.view());
  const auto stored = static_cast<std::int64_t>(record.bytes.size() / element_size(record.dtype));
  Stats stats =
      compute_stats({.data = record.bytes.data(), .dtype = record.dtype, .shape = {&stored, 1}});
  stats.merge(detail::stats_of_zeros(element_count(record) - static_cast<std::uint64_t>(stored)));
  return stats;
}

Json to_json(const Record& record) {
  auto members = json_members(record);
  if (const auto value = only_value(record)) members.emplace_back("value", value->json);
  if (const auto stats = stats_of(record)) members.emplace_back("stats", cli::to_json(*stats));
  if (record.histogram) members.emplace_back("histogram", cli::to_json(*record.histogram));
  if (record.summary) members.emplace_back("summary", cli::to_json(*record.summary));
  return Json::object(members);
}

std::string non_finite(std::uint64_t nan, std::uint64_t infinite) {
  return (nan > 0 ? fmt::format("  {} NaN", nan) : "") +
         (infinite > 0 ? fmt::format("  {} infinite", infinite) : "");
}

std::string describe_range(const SummaryArray& summary) {
  const detail::SummaryRange range = detail::range_of(summary);
  std::string text = fmt::format(
      "{} {:.3g}", detail::find_reducer(summary.kind)->statistics.front().name, range.low);
  if (range.high > range.low) text += fmt::format(" to {:.3g}", range.high);
  return range.nonfinite ? text + "  not finite" : text;
}

std::string summary(const Record& record) {
  if (const auto value = only_value(record)) return value->text;
  std::string text = fmt::format("{:<6} {} {:<12}", to_string(record.kind), to_string(record.dtype),
                                 detail::format_shape(record.shape));
  if (const auto stats = stats_of(record)) {
    text += fmt::format("  mean {:<10.3g} std {:<9.3g} absmax {:.3g}{}", stats->mean, stats->std,
                        stats->absmax(), non_finite(stats->nan, stats->posinf + stats->neginf));
  } else if (const auto& histogram = record.histogram) {
    text += fmt::format("  median {:.2g}{}", histogram->quantile(0.5),
                        non_finite(histogram->nan, histogram->posinf + histogram->neginf));
  } else if (record.summary) {
    text += "  " + describe_range(*record.summary);
  }
  return text;
}

std::string to_text(const Record& record) {
  std::string name = record.name;
  if (record.call != 0) name += fmt::format(" (call {})", record.call);
  if (record.rank != 0) name += fmt::format(" (rank {})", record.rank);
  return fmt::format("{:>7}  {:<8}  {:<28}  {}", record.step, record.mode, detail::printable(name),
                     summary(record));
}

void explain_silence(const Reader& reader, const Options& options, bool ended) {
  if (reader.names(options.pattern, options.query).empty()) {
    note(fmt::format("no name matches '{}'{}. {}", options.pattern, describe_filters(options.query),
                     suggest_names(reader, options.pattern)));
  } else if (ended) {
    note("the run has ended, with nothing new. Add --from-start to print what it stored.");
  }
}

}  // namespace

Exit tail(const Options& options) {
  const Seconds timeout(options.timeout_seconds.value_or(std::numeric_limits<double>::infinity()));
  if (!(timeout.count() >= 0)) throw BadValueError("--timeout must be 0 or more seconds.");
  const Reader reader(options.run);
  Follower follower = reader.follow(options.pattern, options.query, options.from_start);
  Exit exit = Exit::done;
  std::uint64_t printed = 0;
  while (printed != options.count) {
    try {
      const auto record = wait_for_record(follower, timeout);
      if (!record) break;
      print_line(options.json ? to_json(*record).text() : to_text(*record));
      ++printed;
    } catch (const DamageError& error) {
      note(error.what());
      exit = Exit::finding;
    }
  }
  if (printed == 0 && exit == Exit::done) explain_silence(reader, options, follower.ended());
  return exit;
}

}  // namespace tensortap::cli
