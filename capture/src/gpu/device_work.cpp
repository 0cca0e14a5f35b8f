#include "gpu/device_work.h"

#include <vector>

#include "tensortap/error.h"

namespace tensortap::detail {

std::optional<gpu::TensorWork> work_for(Attempt& attempt, const Site& site, const Route& route,
                                        ListenerSet listeners, const TensorView& tensor) {
  if ((route.reduced & route.need_host & listeners) != 0) return std::nullopt;
  thread_local std::vector<ReduceJob> jobs;
  jobs.assign(route.reductions.size(), {});
  const ShardPlace* place = nullptr;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const Reduction& reduction = route.reductions[index];
    const ReduceJob job{reduction.reducer, reduction.per};
    if ((reduction.listeners & listeners) == 0) continue;
    try {
      check_job(job, tensor);
    } catch (const BadValueError&) {
      continue;  // the Emitter finds that too, and warns
    }
    if (job.reducer->needs_row_major) place = attempt.emitter.place_of(site);
    jobs[index] = job;
  }
  std::optional<gpu::TensorWork> work = gpu::plan_work(tensor, jobs, place);
  // A histogram's size is known only once it has arrived, and each fragment states the size.
  for (std::size_t index = 0; work && index < jobs.size(); ++index) {
    if (jobs[index].reducer == &histogram_reducer &&
        work->results[index]->most_bytes() > attempt.sender.fragment_size()) {
      return std::nullopt;
    }
  }
  return work;
}

}  // namespace tensortap::detail
