#pragma once

#include <cstdint>
#include <optional>

#include "history/attempt_view.h"
#include "tensortap/storage/replacements.h"

namespace tensortap::detail {

/// The selected records that replace others, in `series` and in those that share its kinds.
inline Replacements find_replacements(AttemptView& view, Series series,
                                      const Selection& selection) {
  Replacements replacements;
  const auto add = [&](const SegmentPtr& segment, const Row& row, std::uint64_t) {
    if (!row.has(Row::replaces) || row.has(Row::partial)) return;
    replacements.add(identity_of(segment->series(), row), row.seq);
  };
  const auto has_none = [](const Commit& commit) { return !commit.has(Commit::replacing); };
  for (const Series other : every_series) {
    if (other == series || (holds_kind(other, Kind::tensor) && holds_kind(series, Kind::tensor))) {
      view.scan(other, selection, {.row = add, .skip = has_none});
    }
  }
  return replacements;
}

}  // namespace tensortap::detail
