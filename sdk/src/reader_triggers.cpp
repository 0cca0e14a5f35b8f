#include "history/run_view.h"
#include "tensortap/reader.h"
#include "tensortap/rundir/trigger_file.h"

namespace tensortap {

std::vector<Trigger> Reader::triggers(const Query& query) const {
  std::vector<Trigger> triggers;
  for (const detail::AttemptId id : run_->attempts(query)) {
    const auto file = detail::read_trigger_file(detail::attempt_folder(path(), id));
    for (const Trigger& trigger : file.triggers) {
      triggers.push_back(trigger);
      triggers.back().rank = id.rank;
      triggers.back().attempt = id.attempt;
    }
  }
  return triggers;
}

}  // namespace tensortap
