#include "not_found.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tensortap/core/text.h"
#include "terminal.h"

namespace tensortap::cli {

std::string suggest_names(const Reader& reader, std::string_view wanted) {
  const auto names = reader.names();
  if (names.empty()) return "The run has no records.";
  const auto near = detail::nearest(wanted, names, 3);
  if (near.empty()) {
    return fmt::format("`tensortap ls {}` lists the names.", shell_word(reader.path().native()));
  }
  return fmt::format("Nearest: {}", fmt::join(near, ", "));
}

std::string describe_filters(const Query& query) {
  std::string flags;
  if (query.kind) flags += fmt::format(" --kind {}", to_string(*query.kind));
  if (query.mode) flags += " --mode " + shell_word(*query.mode);
  if (query.rank && *query.rank != all_ranks) flags += fmt::format(" --rank {}", *query.rank);
  if (query.attempt) flags += fmt::format(" --attempt {}", *query.attempt);
  if (query.call) flags += fmt::format(" --call {}", *query.call);
  return flags.empty() ? flags : " with" + flags;
}

}  // namespace tensortap::cli
