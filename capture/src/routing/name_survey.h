#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "routing/planner.h"
#include "routing/site.h"
#include "tensortap/settings/settings.h"
#include "warnings.h"

namespace tensortap::detail {

/// Collects the names that could be captured. Any thread may call it.
class NameSurvey {
 public:
  explicit NameSurvey(Warnings& warnings) : warnings_(warnings) {}

  void announce(Site& site, std::string_view dtype, std::span<const std::int64_t> shape) noexcept;

  void save_in(std::filesystem::path file);
  /// Writes the list, if it has grown.
  void save() noexcept;

  /// After a discovery step, and after a run that ended well: warns of patterns that match nothing.
  void end_step(const Plan& plan, const std::string& mode);
  void end_run() noexcept;

 private:
  /// Warns, once each, about those of `listener`'s patterns that match no name. Optimizer state
  /// appears only after the first update, so patterns for it wait until `at_end`.
  void report_unmatched(const ListenerSpec& listener, bool at_end) noexcept;

  std::filesystem::path file_;        ///< may lead through a descriptor
  std::filesystem::path shown_file_;  ///< for messages
  Warnings& warnings_;
  std::mutex mutex_;
  std::map<std::string, std::string> details_;  ///< by name
  std::size_t saved_ = 0;
  std::vector<ListenerSpec> listeners_;  ///< those that have had a discovery step
};

}  // namespace tensortap::detail
