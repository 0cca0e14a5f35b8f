#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "analysis/page.h"
#include "analysis/wording.h"
#include "tensortap/core/tensor_role.h"
#include "tensortap/diff.h"

namespace tensortap {
namespace {

using namespace detail;

constexpr std::size_t most_bars = 24;
constexpr double bar_width_per_decade = 4;
constexpr double decades_drawn = 8;

struct ErrorBar {
  std::string name;
  double relative = 0;
  bool is_suspect = false;
};

/// Of the call that holds `where`: its outputs or, if it is a gradient or there are none, its like.
std::vector<ErrorBar> bars_around(const Comparison& found, const Comparison::Difference& where) {
  const Family own = role_of(where.name).family;
  std::vector<ErrorBar> bars;
  for (const Family family : {is_gradient(own) ? own : Family::act, own}) {
    for (const Comparison::TensorError& error : found.errors) {
      if (error.step != where.step || error.rank != where.rank || error.call != where.call ||
          found.modes[error.mode] != where.mode) {
        continue;
      }
      const std::string& name = found.names[error.name];
      if (role_of(name).family == family || name == where.name) {
        bars.push_back({name, error.relative, found.suspect && name == where.name});
      }
    }
    if (bars.size() > 1) return bars;
    bars.clear();
  }
  return bars;
}

/// Evenly spaced ones, with the suspect and its neighbours.
std::vector<ErrorBar> fewer_bars(const std::vector<ErrorBar>& bars) {
  const std::size_t stride = (bars.size() + most_bars - 1) / most_bars;
  const auto suspect =
      static_cast<std::size_t>(std::ranges::find_if(bars, &ErrorBar::is_suspect) - bars.begin());
  std::vector<ErrorBar> chosen;
  for (std::size_t i = 0; i < bars.size(); ++i) {
    if (i % stride == 0 || (i + 2 >= suspect && i <= suspect + 2)) chosen.push_back(bars[i]);
  }
  return chosen;
}

std::string bar_text(const ErrorBar& bar) {
  const double decades = bar.relative > 0 ? std::log10(bar.relative) + decades_drawn : 0;
  const auto width = std::lround(std::clamp(decades, 0.0, decades_drawn) * bar_width_per_decade);
  std::string text = bar.relative == 0 ? "      0" : fmt::format("{:7.1e}", bar.relative);
  if (width > 0) text += "  " + std::string(static_cast<std::size_t>(width), '#');
  return bar.is_suspect ? text + "  <- suspect" : text;
}

void add_chart(Page& page, const Comparison& found, const Comparison::Difference& where) {
  const std::vector<ErrorBar> all = bars_around(found, where);
  const std::vector<ErrorBar> bars = fewer_bars(all);
  const std::string some =
      bars.size() < all.size() ? fmt::format(", {} of {} layers", bars.size(), all.size()) : "";
  page.section(fmt::format("Relative error by layer at step {}{}, on a log scale from 1e-8 to 1:",
                           where.step, some),
               name_columns(bars, bars.size(), bar_text));
}

}  // namespace

std::string Comparison::text() const {
  Page page;
  for (const std::string& sentence : missing) page.line(sentence);
  if (suspect) {
    page.line(fmt::format("Suspect: {} at {}", suspect->name, place_text(*suspect)));
    page.line("  " + suspect->message);
  }
  if (differences.empty()) {
    const bool partly =
        !missing.empty() || !only_in_a.empty() || !only_in_b.empty() || !notes.empty();
    page.line(suspect ? "No value differs beyond the tolerances."
                      : (partly ? "What both runs have agrees." : "No difference."));
  } else {
    if (!suspect)
      page.line("No suspect: nowhere does the error grow by more than rounding explains.");
    const Difference& first = differences.front();
    page.line(fmt::format("First difference: {} at {}", first.name, place_text(first)));
    page.line("  " + first.message);
    page.section(
        "Then, in the same step:",
        name_columns(std::span(differences).subspan(1), most_listed, [&](const Difference& next) {
          return (next.rank != first.rank ? fmt::format("rank {}: ", next.rank) : "") +
                 next.message;
        }));
  }
  if (suspect || !differences.empty())
    add_chart(page, *this, suspect ? *suspect : differences.front());
  PageLines scope{fmt::format(
      "{} of tensors or numbers, {} of fingerprints and {} of statistics, with rtol {} and atol "
      "{}.",
      count_of(tensors_compared, "pair"), fingerprints_compared, stats_compared, rtol, atol)};
  if (!only_in_a.empty()) scope.push_back("Only in A: " + some_of(only_in_a, most_listed));
  if (!only_in_b.empty()) scope.push_back("Only in B: " + some_of(only_in_b, most_listed));
  page.section("Compared:", scope);
  page.section("Also:", notes);
  return page.finish();
}

}  // namespace tensortap
