#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analysis/replicas.h"
#include "analysis/wording.h"
#include "tensortap/core/health/finiteness.h"
#include "tensortap/core/text.h"
#include "tensortap/diagnose.h"
#include "tensortap/diff.h"

namespace tensortap {
namespace {

using namespace detail;
using Lines = std::vector<std::string>;

constexpr std::size_t most_listed = 5;

/// Lines that are safe for a terminal, whatever the names in them.
class Page {
 public:
  void line(std::string_view text) { text_ += (text_.empty() ? "" : "\n") + printable(text); }

  void section(std::string_view title, const Lines& lines) {
    if (lines.empty()) return;
    text_ += '\n';
    line(title);
    for (const std::string& each : lines) line("  " + each);
  }

  std::string finish() { return std::move(text_); }

 private:
  std::string text_;
};

/// Each item's name, and its `detail` in a second column.
template <typename Items, typename Detail>
Lines columns(const Items& items, const Detail& detail) {
  std::size_t width = 0;
  for (const auto& item : items)
    width = std::max(width, std::min<std::size_t>(item.name.size(), 60));
  Lines lines;
  for (const auto& item : items)
    lines.push_back(fmt::format("{:{}}  {}", item.name, width, detail(item)));
  return lines;
}

/// "step 7", and whatever else is not the usual.
template <typename Located>
std::string place_of(const Located& where, int attempt = 0) {
  std::string text = fmt::format("step {}", where.step);
  if (where.mode != "train") text += fmt::format(" of {}", where.mode);
  if (where.call != 0) text += fmt::format(", call {}", where.call);
  if (where.rank != 0) text += fmt::format(", rank {}", where.rank);
  if (attempt != 0) text += fmt::format(", attempt {}", attempt);
  return text;
}

std::string values_text(const Stats& stats) {
  Lines parts;
  if (stats.count == 1 && !has_nonfinite(stats)) return fmt::format("{:.4g}", stats.mean);
  if (stats.nan + stats.posinf + stats.neginf < stats.count) {
    parts.push_back(fmt::format("from {:.4g} to {:.4g}", stats.min, stats.max));
  }
  if (stats.zero > 0) parts.push_back(count_of(stats.zero, "zero"));
  if (has_nonfinite(stats)) parts.push_back(describe_nonfinite(stats));
  return some_of(parts, parts.size());
}

Lines alert_lines(const std::vector<Alert>& alerts, bool latest) {
  const std::size_t shown = std::min(alerts.size(), most_listed);
  Lines lines;
  for (const Alert& alert :
       latest ? std::span(alerts).last(shown) : std::span(alerts).first(shown)) {
    lines.push_back(fmt::format("{}: {}", place_of(alert, alert.attempt), alert.message));
  }
  if (shown < alerts.size()) lines.push_back(fmt::format("and {} more", alerts.size() - shown));
  return lines;
}

}  // namespace

std::string Diagnosis::text() const {
  Page page;
  if (first_nonfinite) {
    const Tensor& first = *first_nonfinite;
    page.line(
        fmt::format("First non-finite: {} at {}", first.name, place_of(first, first.attempt)));
    page.line(fmt::format("  It {} ({} {}).", describe_nonfinite(first.stats),
                          to_string(first.dtype), format_shape(first.shape)));
    for (const std::string& sentence : cause) page.line("  " + sentence);
  } else {
    page.line(has_finding() ? "No non-finite value." : "No non-finite value and no alert.");
  }
  if (replica_mismatch) page.line(mismatch_text(*replica_mismatch));
  page.section("What fed it:", columns(fed_by, [&](const Tensor& tensor) {
                 const bool earlier = first_nonfinite && tensor.step != first_nonfinite->step;
                 return values_text(tensor.stats) +
                        (earlier ? fmt::format(" (step {})", tensor.step) : "");
               }));
  page.section("What had been growing, by its largest magnitude:",
               columns(drifting, [](const Drift& drift) {
                 return fmt::format("{:.3g} at step {}, {:.3g} at step {}", drift.from_size,
                                    drift.from_step, drift.to_size, drift.to_step);
               }));
  page.section(first_nonfinite ? "Earlier alerts:" : "Alerts:",
               alert_lines(alerts, first_nonfinite.has_value()));
  page.section("Not captured:", not_captured);
  page.section("Also:", notes);
  return page.finish();
}

std::string Comparison::text() const {
  Page page;
  if (differences.empty()) {
    page.line("No difference.");
  } else {
    const Difference& first = differences.front();
    page.line(fmt::format("First difference: {} at {}", first.name, place_of(first)));
    page.line("  " + first.message);
    const auto rest = std::span(differences).subspan(1);
    Lines lines =
        columns(rest.first(std::min(rest.size(), most_listed)), [&](const Difference& next) {
          return (next.rank != first.rank ? fmt::format("rank {}: ", next.rank) : "") +
                 next.message;
        });
    if (lines.size() < rest.size())
      lines.push_back(fmt::format("and {} more", rest.size() - lines.size()));
    page.section("Then, in the same step:", lines);
  }
  Lines scope{fmt::format("{} and {} of statistics, with rtol {} and atol {}.",
                          count_of(tensors_compared, "pair") + " of tensors or numbers",
                          stats_compared, rtol, atol)};
  if (!only_in_a.empty()) scope.push_back("Only in A: " + some_of(only_in_a, most_listed));
  if (!only_in_b.empty()) scope.push_back("Only in B: " + some_of(only_in_b, most_listed));
  page.section("Compared:", scope);
  page.section("Also:", notes);
  return page.finish();
}

}  // namespace tensortap
