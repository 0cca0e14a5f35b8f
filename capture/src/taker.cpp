#include "tensortap/capture/taker.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "lifecycle/attempts.h"
#include "routing/routing.h"
#include "steps/logged_calls.h"

namespace tensortap::detail {
namespace {

/// `Outcome::recorded` for a shape whose bytes can be counted, else the refusal.
Outcome check_shape(DType dtype, std::span<const std::int64_t> shape) noexcept {
  if (shape.size() > max_dimensions) return Outcome::too_many_dimensions;
  auto bytes = static_cast<std::int64_t>(element_size(dtype));
  if (bytes == 0) return Outcome::invalid_tensor;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return Outcome::invalid_tensor;
  }
  return Outcome::recorded;
}

Outcome check_view(const TensorView& view) noexcept {
  const Outcome verdict = check_shape(view.dtype, view.shape);
  if (is_refusal(verdict)) return verdict;
  const bool sound = (view.strides.empty() || view.strides.size() == view.shape.size()) &&
                     (view.data != nullptr || view.element_count() == 0);
  return sound ? verdict : Outcome::invalid_tensor;
}

Outcome check_sparse(const SparseView& tensor) noexcept {
  for (const Outcome verdict : {check_shape(tensor.values.dtype, tensor.shape),
                                check_view(tensor.indices), check_view(tensor.values)}) {
    if (is_refusal(verdict)) return verdict;
  }
  const auto indices = tensor.indices.shape;
  const auto values = tensor.values.shape;
  const bool sound =
      tensor.indices.dtype == DType::int64 && indices.size() == 2 && !values.empty() &&
      values[0] == indices[1] && std::cmp_less_equal(indices[0], tensor.shape.size()) &&
      std::ranges::equal(values.subspan(1),
                         tensor.shape.subspan(static_cast<std::size_t>(indices[0]))) &&
      tensor.values.element_count() <= TensorView{.shape = tensor.shape}.element_count();
  return sound ? Outcome::recorded : Outcome::invalid_tensor;
}

}  // namespace

Outcome Taker::take_source(Site& site, const Source& source, const Moment& moment,
                           Take take) noexcept {
  if (!attempts_.is_open()) return attempts_.outcome_when_not_open();
  if (moment.token == 0) return Outcome::skipped;
  if (!site.announced.load(std::memory_order_relaxed)) {
    routing_.survey.announce(site, to_string(source.values.dtype), source.shape);
  }
  if (moment.due == 0) return Outcome::skipped;
  if (!moment.plan->max_overhead) [[likely]]
    return serve_listeners(site, source, moment, take);

  Outcome outcome = Outcome::dropped;
  routing_.warnings.guard("Capture failed", [&] {
    outcome =
        attempts_.current().budget.take(site, moment, take, [&](const Moment& thinned, Take part) {
          return serve_listeners(site, source, thinned, part);
        });
  });
  return outcome;
}

void Taker::prepare_and_take(Site& site, Take take, const std::function<void()>& work) {
  if (!attempts_.is_open() || !routing_.steps.plan().max_overhead || routing_.graph != nullptr) {
    return work();
  }
  attempts_.current().budget.prepare_and_take(site, take, work);
}

Outcome Taker::serve_listeners(Site& site, const Source& source, const Moment& moment,
                               Take take) noexcept {
  Outcome outcome = Outcome::dropped;
  ListenerSet custom = 0;
  const bool whole = routing_.warnings.guard("Capture failed", [&] {
    outcome = attempts_.current().emitter.take(site, source, moment, take);
    custom = routing_.planner.route(site, *moment.plan).custom & moment.due;
  });
  if (!whole) {
    // Only reductions allocate.
    take.only &= want_reduced;
    routing_.warnings.guard("Capture failed", [&] {
      attempts_.current().emitter.give_up(site, moment, take, wire::Reason::no_memory);
    });
  }
  if ((take.only & want_custom) != 0 && custom != 0) {
    const OfferedCall offered(take.call);
    routing_.custom.call(custom, "on_tensor",
                         [&](Listener& listener) { listener.on_tensor(site.name, source.values); });
  }
  // Had the Recorder closed meanwhile, its writer might not have waited for this record.
  return attempts_.is_open() ? outcome : attempts_.outcome_when_not_open();
}

Outcome Taker::refuse(Site& site, Outcome refusal, Take take) noexcept {
  skip(site, describe(refusal), take);
  return refusal;
}

Outcome Taker::take(Site& site, const TensorView& tensor, Take take) noexcept {
  if (const Outcome verdict = check_view(tensor); is_refusal(verdict))
    return refuse(site, verdict, take);
  return take_source(site, {.shape = tensor.shape, .values = tensor}, routing_.steps.now(), take);
}

Outcome Taker::take(Site& site, const SparseView& tensor, Take take) noexcept {
  if (const Outcome verdict = check_sparse(tensor); is_refusal(verdict))
    return refuse(site, verdict, take);
  return take_source(site,
                     {.shape = tensor.shape, .values = tensor.values, .indices = &tensor.indices},
                     routing_.steps.now(), take);
}

void Taker::take(std::span<const BatchItem> batch, Take take) noexcept {
  for (const BatchItem& item : batch) this->take(*item.site, item.tensor, take);
}

void Taker::skip(Site& site, std::string_view why, Take take) noexcept {
  if (!attempts_.is_open() || (Router(routing_, attempts_).wanted(site) & take.only) == 0) return;
  skip_at(site, routing_.steps.now(), why, take);
}

void Taker::skip_late(Site& site, std::uint64_t step_token, Take take) noexcept {
  if (!attempts_.is_open()) return;
  skip_at(site, routing_.steps.moment_of(step_token),
          "its backward pass ran outside the step of its forward pass", take);
}

void Taker::skip_at(Site& site, const Moment& moment, std::string_view why, Take take) noexcept {
  routing_.warnings.guard("Capture failed", [&] {
    attempts_.current().emitter.give_up(site, moment, take, wire::Reason::unsupported);
  });
  warn_of_skip(site.name, why);
}

void Taker::skip_log(std::string_view name, std::optional<std::int64_t> step,
                     std::string_view why) noexcept {
  if (!attempts_.is_open()) return;
  log_with(name, step, [&](Site& site, const Moment& moment) {
    warn_of_skip(name, why);
    return attempts_.current().sender.give_up(site, {.step = moment.step, .mode = moment.mode},
                                              wire::Reason::unsupported);
  });
}

void Taker::skip_past_limit(std::string_view name) noexcept {
  if (!attempts_.is_open()) return;
  drop_unnamed(Outcome::too_many_names, Router(routing_, attempts_).wanted_past_limit(name));
}

void Taker::warn_of_skip(std::string_view name, std::string_view why) noexcept {
  routing_.warnings.once(why, [&] {
    return fmt::format("{} is not captured: {}. Such tensors are counted as dropped.", name, why);
  });
}

void Taker::take_summary(Site& site, const SummaryArray& summary, std::uint32_t call) noexcept {
  const Moment moment = routing_.steps.now();
  if (!attempts_.is_open() || moment.due == 0) return;
  routing_.warnings.guard("Capture failed", [&] {
    const ListenerSet due = moment.due & ~routing_.steps.skipped() & ~moment.plan->windows;
    std::vector<const Site*> served;
    for (const Output& output : routing_.planner.route(site, *moment.plan).outputs) {
      if ((output.listeners & due) == 0 || std::ranges::count(served, output.target) != 0) continue;
      served.push_back(output.target);
      attempts_.current().emitter.send_summary(site, *output.target, summary, moment,
                                               {.call = call});
    }
  });
}

void Taker::log_summary(Site& site, const SummaryArray& summary, std::uint32_t call) noexcept {
  const Moment moment = routing_.steps.now();
  if (!attempts_.is_open() || moment.token == 0 || !moment.plan->enabled) return;
  routing_.warnings.guard("Capture failed", [&] {
    attempts_.current().emitter.send_summary(site, site, summary, moment, {.call = call});
  });
}

void Taker::give_weights(Site& site, const TensorView& weights) noexcept {
  if (!attempts_.is_open() || is_refusal(check_view(weights))) return;
  routing_.warnings.guard("A gradient is stored whole", [&] {
    attempts_.current().emitter.give_weights(
        site, routing_.planner.route(site, routing_.steps.plan()), weights);
  });
}

void Taker::flush_pending() noexcept {
  if (attempts_.is_open())
    routing_.warnings.guard("Capture failed", [&] { attempts_.current().emitter.flush_pending(); });
}

void Taker::set_attributes(Site& site, std::string_view json) noexcept {
  if (attempts_.is_open()) site.attributes_id = json.empty() ? 0 : routing_.texts.intern(json);
}

Outcome Taker::drop_unnamed(Outcome refusal, bool due) noexcept {
  const bool past_limit = refusal == Outcome::too_many_names;
  if (is_refusal(refusal) && !past_limit) return refusal;
  if (!due) return Outcome::skipped;
  if (past_limit) {
    routing_.warnings.once("too_many_names", [&] {
      return fmt::format("Records of further names are dropped and counted: {}.",
                         describe(refusal));
    });
  }
  return attempts_.current().sender.give_up_unnamed(past_limit ? wire::Reason::too_many_names
                                                               : wire::Reason::no_memory);
}

Outcome Taker::record(std::string_view name, const TensorView& tensor) noexcept {
  if (!attempts_.is_open()) return attempts_.outcome_when_not_open();
  if (const Outcome verdict = check_view(tensor); is_refusal(verdict)) return verdict;
  SiteTable::Found found;
  routing_.warnings.guard("Capture failed", [&] { found = routing_.sites.find_or_add(name); });
  const Moment moment = routing_.steps.now();
  if (found.site == nullptr) return drop_unnamed(found.refusal, moment.due != 0);
  if (moment.token == 0) return Outcome::no_step;
  return take_source(*found.site, {.shape = tensor.shape, .values = tensor}, moment,
                     {.call = found.site->calls.next(moment.mode, moment.step)});
}

Outcome Taker::log_with(std::string_view name, std::optional<std::int64_t> step,
                        const std::function<Outcome(Site&, const Moment&)>& store) noexcept {
  Outcome outcome = Outcome::dropped;
  const bool had_memory = routing_.warnings.guard("Capture failed", [&] {
    const SiteTable::Found found = routing_.sites.find_or_add(name);
    Moment moment = routing_.steps.now();
    if (found.site == nullptr) {
      outcome = drop_unnamed(found.refusal, moment.plan->enabled);
    } else if (!step && moment.token == 0) {
      outcome = Outcome::no_step;
    } else if (!moment.plan->enabled) {
      outcome = Outcome::skipped;
    } else {
      moment.step = step.value_or(moment.step);
      const Budget::Meter meter(attempts_.current().budget, *moment.plan, 0);
      outcome = store(*found.site, moment);
    }
  });
  if (!had_memory) attempts_.current().sender.give_up_unnamed(wire::Reason::no_memory);
  return attempts_.is_open() ? outcome : attempts_.outcome_when_not_open();
}

Outcome Taker::log(std::string_view name, const TensorView& value,
                   std::optional<std::int64_t> step) noexcept {
  if (!attempts_.is_open()) return attempts_.outcome_when_not_open();
  if (const Outcome verdict = check_view(value); is_refusal(verdict)) return verdict;
  return log_with(name, step, [&](Site& site, const Moment& moment) {
    return attempts_.current().emitter.log(site, {.shape = value.shape, .values = value}, moment);
  });
}

}  // namespace tensortap::detail
