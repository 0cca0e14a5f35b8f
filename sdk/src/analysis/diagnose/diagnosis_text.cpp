#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "analysis/diagnose/replicas.h"
#include "analysis/page.h"
#include "analysis/wording.h"
#include "tensortap/diagnose.h"

namespace tensortap {
namespace {

using namespace detail;

constexpr std::size_t most_changes_listed = 8;

std::string values_text(const Stats& stats) {
  PageLines parts;
  if (stats.count == 1 && !has_nonfinite(stats)) return fmt::format("{:.4g}", stats.mean);
  if (stats.nan + stats.posinf + stats.neginf < stats.count) {
    parts.push_back(fmt::format("from {:.4g} to {:.4g}", stats.min, stats.max));
  }
  if (stats.zero > 0) parts.push_back(count_of(stats.zero, "zero"));
  if (has_nonfinite(stats)) parts.push_back(describe_nonfinite(stats));
  return some_of(parts, parts.size());
}

PageLines alert_lines(const std::vector<Alert>& alerts, bool latest) {
  const std::size_t shown = std::min(alerts.size(), most_listed);
  PageLines lines;
  for (const Alert& alert :
       latest ? std::span(alerts).last(shown) : std::span(alerts).first(shown)) {
    lines.push_back(fmt::format("{}: {}", place_text(alert, alert.attempt), alert.message));
  }
  if (shown < alerts.size()) lines.push_back(fmt::format("and {} more", alerts.size() - shown));
  return lines;
}

std::string change_text(const Diagnosis::Change& change) {
  return fmt::format("{} step {}{}: {}{:.3g} against {:.3g}", change.gradual ? "since" : "at",
                     change.step, change.call != 0 ? fmt::format(", call {}", change.call) : "",
                     change.measure == "value" ? "" : change.measure + " ", change.value,
                     change.usual);
}

/// For a diagnosis with no failure to name.
std::string verdict_text(const Diagnosis& found) {
  if (found.step && !found.changed.empty()) {
    return fmt::format("Step {} is unusual.", *found.step);
  }
  if (!found.complete)
    return "Not all could be seen. What was recorded has no spike or non-finite value.";
  if (found.step) return fmt::format("Nothing left its recent range at step {}.", *found.step);
  if (found.redone_failure)
    return "An earlier attempt went non-finite. The steps that replaced it are finite.";
  return found.has_finding() ? "No non-finite value." : "No non-finite value and no alert.";
}

void add_headline(Page& page, const Diagnosis& found) {
  if (found.first_nonfinite) {
    const Diagnosis::Tensor& first = *found.first_nonfinite;
    page.line(
        fmt::format("First non-finite: {} at {}", first.name, place_text(first, first.attempt)));
    page.line(fmt::format("  It {} ({} {}).", describe_nonfinite(first.stats, first.kind),
                          to_string(first.dtype), format_shape(first.shape)));
  } else if (found.trigger) {
    page.line(fmt::format("Trigger at step {}: {}", found.step.value_or(0), found.trigger->reason));
    if (found.changed.empty()) page.line("  " + verdict_text(found));
  } else if (found.first_spike) {
    const Alert& first = *found.first_spike;
    page.line(fmt::format("Spike: {} at {}", first.name, place_text(first, first.attempt)));
    page.line(fmt::format(
        "  It{}.",
        std::string_view(first.message).substr(std::min(first.name.size(), first.message.size()))));
  } else {
    page.line(verdict_text(found));
  }
}

}  // namespace

std::string Diagnosis::text() const {
  Page page;
  add_headline(page, *this);
  for (const std::string& sentence : cause) page.line("  " + sentence);
  if (!samples.empty()) {
    const auto shown = std::span(samples).first(std::min<std::size_t>(samples.size(), 12));
    page.line(fmt::format("  Most to blame in the batch: {} {}{}.",
                          samples.size() == 1 ? "sample" : "samples", fmt::join(shown, ", "),
                          shown.size() < samples.size() ? " and more" : ""));
  }
  if (!tokens.empty()) {
    PageLines places;
    for (const Token& token : tokens)
      places.push_back(fmt::format("[{}, {}]", token.sample, token.position));
    page.line(fmt::format("  Tokens, by sample and position: {}.", some_of(places, most_listed)));
  }
  if (replica_mismatch) page.line(mismatch_text(*replica_mismatch));
  page.section("What fed it:", name_columns(fed_by, fed_by.size(), [&](const Tensor& tensor) {
                 return values_text(tensor.stats) +
                        (tensor.step != step ? fmt::format(" (step {})", tensor.step) : "");
               }));
  page.section("What had been growing, by its largest magnitude:",
               name_columns(drifting, drifting.size(), [](const Drift& drift) {
                 return fmt::format("{:.3g} at step {}, {:.3g} at step {}", drift.from_size,
                                    drift.from_step, drift.to_size, drift.to_step);
               }));
  if (drifting.empty()) {
    page.section("What left its recent range, the earliest first:",
                 name_columns(changed, most_changes_listed, change_text));
  }
  page.section(first_nonfinite ? "Earlier alerts:" : "Alerts:",
               alert_lines(alerts, first_nonfinite.has_value()));
  page.section("Not captured:", not_captured);
  page.section("Also:", notes);
  return page.finish();
}

}  // namespace tensortap
