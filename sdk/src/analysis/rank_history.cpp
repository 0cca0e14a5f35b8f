#include "analysis/rank_history.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "history/run_view.h"
#include "tensortap/core/call_record.h"

namespace tensortap::detail {
namespace {

std::uint64_t steps_between(std::int64_t earlier, std::int64_t later) noexcept {
  return static_cast<std::uint64_t>(later) - static_cast<std::uint64_t>(earlier);
}

}  // namespace

void Schedule::add(std::int64_t step) noexcept {
  if (!started_) first_ = last_ = step;
  started_ = true;
  if (step == last_) return;
  if (stride_ == 0) stride_ = steps_between(last_, step);
  even_ = even_ && step > last_ && steps_between(last_, step) == stride_;
  last_ = step;
}

bool Schedule::surely_has(std::int64_t step) const noexcept {
  return started_ && even_ && step >= first_ && step <= last_ &&
         (stride_ == 0 || steps_between(first_, step) % stride_ == 0);
}

RankHistory::RankHistory(const Reader& reader, const Query& query, const DamageVisitor& on_damage,
                         const Visitor& visit) {
  const std::vector<AttemptId> attempts = RunView(reader.path()).attempts(query);
  for (const AttemptId id : std::views::reverse(attempts)) {
    // Spares most records the search by name.
    struct Latest {
      std::string mode;
      Track* track = nullptr;
    };
    std::vector<Latest> by_name_id;
    const auto note = [&](const ScannedRecord& record) {
      if (record.kind == Kind::histogram || is_call_record(record.name)) return;
      Latest uncached;
      if (record.name_id >= by_name_id.size() && record.name_id <= max_names) {
        by_name_id.resize(record.name_id + 1);
      }
      Latest& latest = record.name_id < by_name_id.size() ? by_name_id[record.name_id] : uncached;
      if (latest.track == nullptr || latest.mode != record.mode) {
        latest = {std::string(record.mode), &add(record)};
      }
      Track& track = *latest.track;
      track.first_step = std::min(track.first_step, record.step);
      track.last_step = std::max(track.last_step, record.step);
      if (record.kind == Kind::stats) track.with_stats.add(record.step);
      if (visit) visit(record, track);
    };
    Query one = query;
    one.attempt = id.attempt;
    scan(reader, "*", one, note, on_damage);
  }
}

Track& RankHistory::add(const ScannedRecord& record) {
  if (Track* known = find(record)) return *known;
  const auto added = tracks_
                         .try_emplace(Key(record.name, record.mode, record.attempt),
                                      Track{role_of(record.name).family, record.step, record.step})
                         .first;
  if (const auto next = std::next(added); next != tracks_.end()) {
    const auto& [name, mode, attempt] = next->first;
    const Track& later = next->second;
    if (name == record.name && mode == record.mode) {
      added->second.redone_from =
          std::min(later.first_step, later.redone_from.value_or(later.first_step));
    }
  }
  return added->second;
}

const Track* RankHistory::find(std::string_view name, std::string_view mode, int attempt) const {
  const auto found = tracks_.find(Key(name, mode, attempt));
  return found == tracks_.end() ? nullptr : &found->second;
}

Track* RankHistory::find(const ScannedRecord& record) {
  const auto found = tracks_.find(Key(record.name, record.mode, record.attempt));
  return found == tracks_.end() ? nullptr : &found->second;
}

}  // namespace tensortap::detail
