#include "tensortap/rundir/file_names.h"

#include <algorithm>
#include <array>
#include <cstddef>

namespace tensortap::detail::files {
namespace {

bool cut_suffix(std::string_view& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return false;
  name.remove_suffix(suffix.size());
  return true;
}

/// Cuts `separator` and the `digits` after it from the end, if there are at least `fewest`.
bool cut_number(std::string_view& name, char separator, std::string_view digits,
                std::size_t fewest) {
  const std::size_t at = name.find_last_not_of(digits);
  if (at == std::string_view::npos || name[at] != separator || name.size() - at <= fewest) {
    return false;
  }
  name = name.substr(0, at);
  return true;
}

}  // namespace

bool belongs_to_attempt(std::string_view name) {
  static constexpr std::array fixed{settings, tensor_names, lock,     attempt_info, meta,
                                    status,   gaps,         alerts,   baselines,    triggers,
                                    ledger,   writer_log,   requests, answers,      update_counts};
  static constexpr auto series = std::to_array<std::string_view>(
      {"values", "stats", "histograms", "tensors", "window", "summaries"});
  // The two forms of a file that is still being written: <name>.<token>.tmp and <name>.draft.
  if (cut_suffix(name, ".tmp") && !cut_number(name, '.', "0123456789abcdef", 16)) return false;
  cut_suffix(name, ".draft");
  if (std::ranges::count(fixed, name) > 0) return true;
  return (cut_suffix(name, ".h5") || cut_suffix(name, ".idx")) &&
         cut_number(name, '-', "0123456789", 6) && std::ranges::count(series, name) > 0;
}

}  // namespace tensortap::detail::files
