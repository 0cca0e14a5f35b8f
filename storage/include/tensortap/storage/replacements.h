#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "tensortap/storage/name_index.h"

// Within an attempt, a record with Row::replaces hides the earlier ones of the same identity.
namespace tensortap::detail {

/// Among records that all have the same name, mode or kind, that member may stay unset.
struct RecordIdentity {
  std::int64_t step = 0;
  std::uint32_t call = 0;
  std::uint32_t name = 0;
  std::uint32_t mode = 0;
  Kind kind = Kind::tensor;

  auto operator<=>(const RecordIdentity&) const = default;
};

inline RecordIdentity identity_of(Series series, const Row& row) noexcept {
  return {row.step, row.call, row.name, row.mode, kind_of(series, row)};
}

/// The records that replace others. `order` is a seq, or anything else that rises as they came.
class Replacements {
 public:
  void add(const RecordIdentity& identity, std::uint64_t order) {
    std::uint64_t& latest = latest_[identity];
    latest = std::max(latest, order);
  }

  [[nodiscard]] bool empty() const noexcept { return latest_.empty(); }
  [[nodiscard]] bool hide(const RecordIdentity& identity, std::uint64_t order) const {
    const auto found = latest_.find(identity);
    return found != latest_.end() && order < found->second;
  }
  [[nodiscard]] bool hide(Series series, const Row& row) const {
    return !empty() && hide(identity_of(series, row), row.seq);
  }

 private:
  std::map<RecordIdentity, std::uint64_t> latest_;
};

/// Removes the hidden ones from `records`, in which those of one identity are in order.
template <typename Item, typename Identify, typename Replaces>
void drop_replaced(std::vector<Item>& records, Identify identify, Replaces replaces) {
  if (records.size() < 2) return;
  Replacements replacements;
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (replaces(records[i])) replacements.add(identify(records[i]), i);
  }
  if (replacements.empty()) return;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (replacements.hide(identify(records[i]), i)) continue;
    if (kept != i) records[kept] = std::move(records[i]);
    ++kept;
  }
  records.erase(records.begin() + static_cast<std::ptrdiff_t>(kept), records.end());
}

/// For the points of one name, mode and kind.
inline void drop_replaced(std::vector<Point>& points) {
  drop_replaced(
      points, [](const Point& point) { return RecordIdentity{point.step, point.call()}; },
      [](const Point& point) { return point.has(Row::replaces); });
}

}  // namespace tensortap::detail
