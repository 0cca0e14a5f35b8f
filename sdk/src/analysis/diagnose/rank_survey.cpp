#include "analysis/diagnose/rank_survey.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tensortap/core/call_record.h"

namespace tensortap::detail {

void Schedule::add(std::int64_t step) noexcept {
  if (count_ == 0) {
    first_ = last_ = step;
    count_ = 1;
  }
  if (step == last_) return;
  if (stride_ == 0) stride_ = steps_between(last_, step);
  even_ = even_ && step > last_ && steps_between(last_, step) == stride_;
  last_ = step;
  ++count_;
}

bool Schedule::surely_has(std::int64_t step) const noexcept {
  return count_ > 0 && even_ && step >= first_ && step <= last_ &&
         (stride_ == 0 || steps_between(first_, step) % stride_ == 0);
}

RankSurvey::RankSurvey(History& history, const Query& query, const DamageVisitor& on_damage,
                       const Visitor& visit) {
  // Spares most records the search by name.
  std::vector<Tracks::value_type*> by_name_id;
  const auto note = [&](const ScannedRecord& record) {
    if (record.kind == Kind::histogram || is_call_record(record.name)) return;
    const std::size_t id = std::min<std::size_t>(record.name_id, max_names);
    if (id >= by_name_id.size()) by_name_id.resize(id + 1);
    Tracks::value_type*& known = by_name_id[id];
    if (known == nullptr || known->first != std::tie(record.name, record.mode, record.attempt)) {
      const Track fresh{role_of(record.name).family, record.step, record.step};
      known = &*tracks_.try_emplace(Key(record.name, record.mode, record.attempt), fresh).first;
    }
    Track& track = known->second;
    track.first_step = std::min(track.first_step, record.step);
    track.last_step = std::max(track.last_step, record.step);
    if (record.kind == Kind::stats) track.with_stats.add(record.step);
    if (is_summary(record.kind)) track.with_summary.add(record.step);
    visit(record, track);
  };
  scan(history, "*", query, note, on_damage);
}

const Track* RankSurvey::find(std::string_view name, std::string_view mode, int attempt) const {
  const auto found = tracks_.find(Key(name, mode, attempt));
  return found == tracks_.end() ? nullptr : &found->second;
}

Track* RankSurvey::find(const ScannedRecord& record) {
  const auto found = tracks_.find(Key(record.name, record.mode, record.attempt));
  return found == tracks_.end() ? nullptr : &found->second;
}

}  // namespace tensortap::detail
