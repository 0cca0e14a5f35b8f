#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "tensortap/status.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {

/// Counts records by name and mode, to report them as gaps.
class RemovalTally {
 public:
  void add(const Segment& segment, const Row& row) {
    const auto text = [&](std::uint32_t id) {
      return Text{id, segment.texts().text(id).value_or("")};
    };
    add(text(row.name), text(row.mode), kind_of(segment.series(), row), row.step);
  }

  void add(Text name, Text mode, Kind kind, std::int64_t step) {
    const auto [found, is_new] = gaps_.try_emplace({name.id, mode.id, kind});
    Gap& gap = found->second;
    if (is_new) {
      gap.name = name.text;
      gap.mode = mode.text;
      gap.kind = kind;
      gap.first_step = gap.last_step = step;
    }
    gap.first_step = std::min(gap.first_step, step);
    gap.last_step = std::max(gap.last_step, step);
    ++gap.count;
  }

  /// Keeps one gap for each name, kind, mode and reason, so that `gaps` stays bounded.
  void merge_into(std::vector<Gap>& gaps, const std::string& reason) const {
    using Key = std::tuple<std::string, Kind, std::string>;
    std::map<Key, std::size_t> places;
    for (std::size_t i = 0; i < gaps.size(); ++i) {
      if (gaps[i].reason == reason) places[{gaps[i].name, gaps[i].kind, gaps[i].mode}] = i;
    }
    for (const auto& [ids, gap] : gaps_) {
      const auto known = places.find({gap.name, gap.kind, gap.mode});
      if (known == places.end()) {
        gaps.push_back(gap);
        gaps.back().reason = reason;
        continue;
      }
      Gap& merged = gaps[known->second];
      merged.first_step = std::min(merged.first_step, gap.first_step);
      merged.last_step = std::max(merged.last_step, gap.last_step);
      merged.count += gap.count;
    }
  }

 private:
  std::map<std::tuple<std::uint32_t, std::uint32_t, Kind>, Gap> gaps_;
};

}  // namespace tensortap::detail
