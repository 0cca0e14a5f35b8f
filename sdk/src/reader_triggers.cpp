#include "history/run_view.h"
#include "tensortap/error.h"
#include "tensortap/reader.h"
#include "tensortap/rundir/trigger_file.h"

namespace tensortap {

std::vector<Trigger> Reader::triggers(const Query& query) const {
  std::vector<Trigger> triggers;
  for (const detail::AttemptId id : run_->attempts(query)) {
    detail::TriggerFile file;
    try {
      file = detail::read_trigger_file(detail::attempt_folder(path(), id));
    } catch (const DamageError&) {
      continue;  // `verify` and `status` report it
    }
    for (const Trigger& trigger : file.triggers) {
      triggers.push_back(trigger);
      triggers.back().rank = id.rank;
      triggers.back().attempt = id.attempt;
    }
  }
  return triggers;
}

}  // namespace tensortap
