#include "routing/name_survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "tensortap/core/file.h"
#include "tensortap/core/glob.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {

void NameSurvey::announce(Site& site, std::string_view dtype,
                          std::span<const std::int64_t> shape) noexcept {
  if (site.announced.exchange(true)) return;
  try {
    const std::scoped_lock lock(mutex_);
    details_[site.name] = fmt::format("{}\t{}", format_shape(shape), dtype);
  } catch (const std::exception&) {
    site.announced = false;
  }
}

void NameSurvey::save_in(std::filesystem::path file) {
  const std::scoped_lock lock(mutex_);
  file_ = std::move(file);
  std::error_code unknown;
  shown_file_ = std::filesystem::weakly_canonical(file_, unknown);
  saved_ = 0;
}

void NameSurvey::save() noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    if (details_.size() == saved_) return;
    std::string text;
    for (const auto& [name, details] : details_) {
      text += fmt::format("{}\t{}\n", printable(name), details);
    }
    replace_file(file_, text);
    saved_ = details_.size();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The writer reports a disk that takes nothing, and closing tries again.
  }
}

void NameSurvey::end_step(const Plan& plan, const std::string& mode) {
  static const ListenerSpec unasked_for = default_listener();
  save();
  for (const ListenerSpec& listener : plan.listeners) {
    const bool is_peek = plan.peek != 0 && &listener == &plan.listeners.back();
    if (listener == unasked_for || is_peek || listener.type == ListenerType::attention) continue;
    // Other modes may lack whole groups of names, such as gradients.
    const bool typical =
        listener.modes.empty() ? mode == "train" : listener.modes == std::vector{mode};
    if (typical) report_unmatched(listener, false);
    if (listener.modes.empty() || std::ranges::count(listener.modes, mode) > 0) {
      const std::scoped_lock lock(mutex_);
      listeners_.push_back(listener);
    }
  }
}

void NameSurvey::end_run() noexcept {
  std::unique_lock lock(mutex_);
  const std::vector<ListenerSpec> listeners = std::move(listeners_);
  lock.unlock();
  for (const ListenerSpec& listener : listeners) report_unmatched(listener, true);
}

void NameSurvey::report_unmatched(const ListenerSpec& listener, bool at_end) noexcept {
  try {
    std::vector<std::string> names;
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& entry : details_) names.push_back(entry.first);
    }
    for (const std::string& pattern : listener.patterns) {
      const bool too_early = !at_end && (names.empty() || pattern.starts_with("optim"));
      if (too_early || std::ranges::any_of(names, [&](const std::string& name) {
            return glob_match(pattern, name);
          })) {
        continue;
      }
      warnings_.once("unmatched " + pattern, [&] {
        if (names.empty()) {
          return fmt::format(
              "The pattern '{}' matched nothing: no step offered any tensor. Attach "
              "the model, and run it inside a step.",
              pattern);
        }
        const std::vector<std::string> near = nearest(pattern, names, 3);
        return fmt::format(
            "The pattern '{}' matched nothing.{} {} lists every name.", pattern,
            near.empty() ? "" : fmt::format(" The nearest names are {}.", fmt::join(near, ", ")),
            shown_file_.string());
      });
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory, for advice
  }
}

}  // namespace tensortap::detail
