// The Emitter's part in reducers: running them, and holding or sending their results.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <utility>

#include "reducers/emitter.h"
#include "reducers/norm_attributes.h"
#include "reducers/selected_values.h"
#include "reducers/trainer_threads.h"
#include "tensortap/core/reduce.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

/// Borrows this thread's spare T, with the buffers that it had. A warning's handler may record,
/// and then gets a fresh one.
template <typename T>
class Borrowed {
 public:
  Borrowed() noexcept : value_(std::move(spare())) {}
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { spare() = std::move(value_); }

  T& operator*() noexcept { return value_; }

 private:
  static T& spare() noexcept {
    thread_local T value;
    return value;
  }

  T value_;
};

}  // namespace

struct Emitter::Workspace {
  std::vector<Result> results;  ///< by the Reduction's place in its Route
  std::vector<ReduceJob> jobs;
};

void Emitter::run_reducers(const Offer& offer, std::size_t excerpt, const Source& source,
                           Workspace& work) {
  const std::vector<Reduction>& reductions = offer.route.reductions;
  if (work.results.size() < reductions.size()) work.results.resize(reductions.size());
  work.jobs.clear();
  bool needs_positions = false;
  for (std::size_t i = 0; i < reductions.size(); ++i) {
    const Reduction& reduction = reductions[i];
    Result& result = work.results[i];
    result.made = false;
    if (reduction.excerpt != excerpt || (reduction.listeners & offer.moment.due) == 0) continue;
    const ReduceJob job{reduction.reducer, reduction.per, &result.payload};
    const bool by_rows =
        source.selected != nullptr && source.selected->is_masked() && !job.per.empty();
    const std::span<const std::int64_t> shape =
        by_rows ? source.selected->unmasked().shape : source.shape;
    if (job.needs_positions()) {
      try {
        check_job(job, {.dtype = source.values.dtype, .shape = shape});
      } catch (const BadValueError& error) {
        warn_of_misfit(offer, reduction.listeners, error.what());
        continue;
      }
      needs_positions = true;
    }
    result.made = true;
    result.dtype = source.values.dtype;
    result.shape.assign(shape.begin(), shape.end());
    if (source.device != nullptr) {
      result.late = i < source.late.size() ? source.late[i] : nullptr;
      result.made = result.late != nullptr;
    } else if (by_rows) {
      source.selected->reduce_along(job, run_on_trainer_threads);
    } else {
      work.jobs.push_back(job);
    }
  }
  if (work.jobs.empty()) return;

  ReduceInput input{.tensor = source.values};
  if (needs_positions && source.selected == nullptr) input.place = places_.find(offer.site);
  if (source.indices != nullptr && needs_positions) {
    const SelectedValues dense(source, BasicIndex(), nullptr);
    input.tensor = dense.source().values;
    return reduce(input, work.jobs, run_on_trainer_threads);
  }
  if (source.indices != nullptr) {
    input.more_zeros =
        TensorView{.shape = source.shape}.element_count() - source.values.element_count();
  }
  reduce(input, work.jobs, run_on_trainer_threads);
}

Outcome Emitter::keep_reduced(const Offer& offer, std::size_t excerpt, const Source& source) {
  Borrowed<Workspace> borrowed;
  Workspace& work = *borrowed;
  bool had_memory = true;
  try {
    run_reducers(offer, excerpt, source, work);
  } catch (const std::bad_alloc&) {
    had_memory = false;
  }
  Outcome outcome = Outcome::skipped;
  for (const Output& output : offer.route.outputs) {
    if (!output.is_reduced() || output.excerpt != excerpt ||
        (output.listeners & offer.moment.due) == 0) {
      continue;
    }
    if (!had_memory || !work.results[output.reduction].made) {
      outcome = lose(output, offer.moment,
                     had_memory ? wire::Reason::unsupported : wire::Reason::no_memory);
    } else if (gives_way(offer, output)) {
      outcome = Outcome::dropped;
    } else if (offer.take.provisional) {
      hold(offer, output, work.results[output.reduction]);
      outcome = join(outcome, Outcome::recorded);
    } else {
      outcome = join(outcome, send_output(offer.site, output, work.results[output.reduction],
                                          offer.moment, offer.take));
    }
  }
  if (source.device != nullptr) {
    for (Result& result : work.results) result.late.reset();
  }
  return outcome;
}

Outcome Emitter::send_result(const Site& site, Site& target, Kind kind, const Result& result,
                             const Moment& moment, Take take) {
  Message message{
      .label = label_for(site, moment, take, kind, series_of_reduced(kind), result.dtype),
      .shape = result.shape,
      .parts = {}};
  if (result.late) {
    return devices_.send(target, message, result.late, moment.plan->policy);
  }
  const auto size = static_cast<std::int64_t>(result.payload.size());
  const TensorView part{.data = result.payload.data(), .dtype = DType::uint8, .shape = {&size, 1}};
  message.parts = {&part, 1};
  return sender_.send(target, message, moment.plan->policy);
}

Outcome Emitter::send_summary(const Site& site, Site& target, const SummaryArray& summary,
                              const Moment& moment, Take take) {
  Result result;
  result.dtype = DType::float64;
  result.shape = summary.shape;
  encode_summary(summary, result.payload);
  return send_result(site, target, summary.kind, result, moment, take);
}

Outcome Emitter::send_norm(Site& site, std::vector<Late> late_parts, long double squares,
                           const Moment& moment, Take take) {
  if (late_parts.empty()) {
    const auto norm = static_cast<double>(std::sqrt(squares));
    const Source number{.shape = {}, .values = {.data = &norm, .dtype = DType::float64}};
    return send_whole(site, site, number, moment, take, Encoding::raw);
  }
  Message message{
      .label = label_for(site, moment, take, Kind::tensor, Series::values, DType::float64),
      .shape = {},
      .parts = {}};
  return devices_.send(site, message, late_norm(std::move(late_parts), squares),
                       moment.plan->policy);
}

Outcome Emitter::send_output(Site& site, const Output& output, const Result& result,
                             const Moment& moment, Take take) {
  if (output.total == nullptr)
    return send_result(site, *output.target, output.kind, result, moment, take);
  Stats stats;
  std::vector<Late> late_parts;
  if (result.late) {
    late_parts.push_back(result.late);
  } else {
    std::memcpy(&stats, result.payload.data(), sizeof stats);
  }
  const double norm = norm_of(stats);
  label_norm(sender_.journal(), site, *output.target, output.total);
  norm_totals_.add(*output.total, moment.mode, moment.step, site, norm, result.late,
                   take.provisional);
  return send_norm(*output.target, std::move(late_parts), static_cast<long double>(norm) * norm,
                   moment, take);
}

void Emitter::hold(const Offer& offer, const Output& output, const Result& result) {
  const std::scoped_lock lock(mutex_);
  if (offer.site.number >= held_places_.size()) held_places_.resize(offer.site.number + 1);
  std::vector<std::size_t>& places = held_places_[offer.site.number];
  places.resize(offer.route.outputs.size());
  std::size_t& place = places[static_cast<std::size_t>(&output - offer.route.outputs.data())];
  const bool replaces = place < held_count_ && held_[place].output == &output;
  if (!replaces) {
    if (held_count_ == held_.size()) held_.emplace_back();
    place = held_count_;
  }
  HeldResult& held = held_[place];
  held.result = result;  // into the buffers that it has
  held.site = &offer.site;
  held.output = &output;
  held.moment = offer.moment;
  held.take = offer.take;
  if (!replaces) ++held_count_;
}

void Emitter::flush_pending() {
  std::unique_lock lock(mutex_);
  if (held_count_ == 0) return;
  // Sending may wait for the writer, which must not happen under the lock.
  std::vector<HeldResult> batch = std::exchange(held_, {});
  const std::size_t count = std::exchange(held_count_, 0);
  lock.unlock();
  for (HeldResult& held : std::span(batch).first(count)) {
    send_output(*held.site, *held.output, held.result, held.moment, held.take);
    held.result.late.reset();
  }
  lock.lock();
  if (held_.empty()) held_ = std::move(batch);
}

void Emitter::end_step(const Moment& moment) {
  flush_pending();
  for (NormTotals::Result& result : norm_totals_.collect(moment.mode)) {
    send_norm(*result.total, std::move(result.late), result.squares, moment,
              {.provisional = result.replaces});
  }
}

}  // namespace tensortap::detail
