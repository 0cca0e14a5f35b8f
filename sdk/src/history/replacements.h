#pragma once

#include <cstdint>
#include <map>
#include <tuple>

#include "history/attempt_view.h"

namespace tensortap::detail {

/// The records of one kind, within a selection, that hide earlier ones.
class Replacements {
 public:
  Replacements() = default;
  Replacements(AttemptView& view, Kind kind, const Selection& selection) {
    const auto note = [&](const SegmentPtr&, const Row& row, std::uint64_t) {
      if (!row.has(Row::replaces) || row.has(Row::partial)) return;
      std::uint64_t& seq = latest_[identity(row)];
      seq = std::max(seq, row.seq);
    };
    const auto has_none = [](const Commit& commit) { return !commit.has(Commit::replacing); };
    for (const Series series : series_of(kind)) {
      view.scan(series, selection, {.row = note, .skip = has_none});
    }
  }

  [[nodiscard]] bool empty() const noexcept { return latest_.empty(); }
  [[nodiscard]] bool hide(const Row& row) const {
    if (latest_.empty()) return false;
    const auto found = latest_.find(identity(row));
    return found != latest_.end() && row.seq < found->second;
  }

 private:
  using Identity = std::tuple<std::int64_t, std::uint32_t, std::uint32_t, std::uint32_t>;
  static Identity identity(const Row& row) { return {row.step, row.name, row.mode, row.call}; }

  std::map<Identity, std::uint64_t> latest_;
};

}  // namespace tensortap::detail
