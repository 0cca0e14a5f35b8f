#include <fmt/format.h>

#include <algorithm>

#include "engine.h"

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

Site* Engine::site(std::string_view name) noexcept {
  if (life_ == Life::forked) return nullptr;
  SiteTable::Found found;
  guarded("A name is not captured", [&] { found = sites_.find_or_add(name); });
  if (is_refusal(found.refusal)) {
    warnings_.once(describe(found.refusal), [&] {
      return fmt::format("'{}' is not captured: {}", name.substr(0, 80), describe(found.refusal));
    });
  }
  return found.site;
}

std::uint8_t Engine::wanted(Site& site) noexcept {
  const ListenerSet due = steps_.due();
  unsigned wants = 0;
  if (due == 0) return 0;
  guarded("A name is not captured", [&] {
    const Route& route = planner_.route(site, steps_.plan());
    if ((route.whole & due) != 0) {
      wants |= want_whole;
      if (route.selection != nullptr && emitter_.needs_weights(site, route)) wants |= want_weights;
    }
    if ((route.stats & due) != 0) wants |= want_stats;
    if ((route.histogram & due) != 0) wants |= want_histogram;
    if ((route.custom & due & custom_.enabled()) != 0) wants |= want_custom;
  });
  return static_cast<std::uint8_t>(wants);
}

bool Engine::selected(Site& site) noexcept {
  if (!is_open() || !steps_.plan().enabled) return false;
  ListenerSet listeners = 0;
  guarded("A name is not captured", [&] {
    const Route& route = planner_.route(site, steps_.plan());
    listeners = route.whole | route.stats | route.histogram | route.custom;
  });
  return listeners != 0;
}

std::uint32_t Engine::next_call(Site& site) noexcept {
  const Moment moment = steps_.now();
  return moment.token == 0 ? 0 : site.calls.next(moment.mode, moment.step);
}

Outcome Engine::take_source(Site& site, const Source& source, Take take) noexcept {
  if (!is_open()) return outcome_when_not_open();
  const Moment moment = steps_.now();
  if (moment.token == 0) return Outcome::skipped;
  if (!site.announced.load(std::memory_order_relaxed)) {
    survey_.announce(site, to_string(source.values.dtype), source.shape);
  }
  if (moment.due == 0) return Outcome::skipped;
  if (!moment.plan->max_overhead) [[likely]]
    return serve_listeners(site, source, moment, take);

  Outcome outcome = Outcome::dropped;
  guarded("Capture failed", [&] {
    outcome = budget_.take(site, moment, take, [&](const Moment& thinned, Take part) {
      return serve_listeners(site, source, thinned, part);
    });
  });
  return outcome;
}

void Engine::prepare_and_take(Site& site, Take take, const std::function<void()>& work) {
  if (!is_open() || !steps_.plan().max_overhead) return work();
  budget_.prepare_and_take(site, take, work);
}

Outcome Engine::serve_listeners(Site& site, const Source& source, const Moment& moment,
                                Take take) noexcept {
  Outcome outcome = Outcome::dropped;
  ListenerSet custom = 0;
  const bool whole = guarded("Capture failed", [&] {
    outcome = emitter_.take(site, source, moment, take);
    custom = planner_.route(site, *moment.plan).custom & moment.due;
  });
  if (!whole) {
    // Only reductions allocate.
    take.only &= want_stats | want_histogram;
    guarded("Capture failed",
            [&] { emitter_.give_up(site, moment, take, wire::Reason::no_memory); });
  }
  if ((take.only & want_custom) != 0) {
    custom_.call(custom, "on_tensor",
                 [&](Listener& listener) { listener.on_tensor(site.name, source.values); });
  }
  // Had the Recorder closed meanwhile, its writer might not have waited for this record.
  return is_open() ? outcome : outcome_when_not_open();
}

Outcome Engine::refuse(Site& site, Outcome refusal, Take take) noexcept {
  skip(site, describe(refusal), take);
  return refusal;
}

Outcome Engine::take(Site& site, const TensorView& tensor, Take take) noexcept {
  if (const Outcome verdict = check_view(tensor); is_refusal(verdict))
    return refuse(site, verdict, take);
  return take_source(site, {.shape = tensor.shape, .values = tensor}, take);
}

Outcome Engine::take(Site& site, const SparseView& tensor, Take take) noexcept {
  if (const Outcome verdict = check_sparse(tensor); is_refusal(verdict))
    return refuse(site, verdict, take);
  return take_source(
      site, {.shape = tensor.shape, .values = tensor.values, .indices = &tensor.indices}, take);
}

void Engine::skip(Site& site, std::string_view why, Take take) noexcept {
  if (!is_open() || (wanted(site) & take.only) == 0) return;
  guarded("Capture failed",
          [&] { emitter_.give_up(site, steps_.now(), take, wire::Reason::unsupported); });
  warnings_.once(why, [&] {
    return fmt::format("{} is not captured: {}. Such tensors are counted as dropped.", site.name,
                       why);
  });
}

void Engine::give_weights(Site& site, const TensorView& weights) noexcept {
  if (!is_open() || is_refusal(check_view(weights))) return;
  guarded("A gradient is stored whole",
          [&] { emitter_.give_weights(site, planner_.route(site, steps_.plan()), weights); });
}

void Engine::settle() noexcept {
  if (is_open()) guarded("Capture failed", [&] { emitter_.settle(); });
}

void Engine::set_attributes(Site& site, std::string_view json) noexcept {
  if (is_open()) site.attributes_id = json.empty() ? 0 : sender_.journal().intern(json);
}

void Engine::announce(Site& site, std::string_view dtype,
                      std::span<const std::int64_t> shape) noexcept {
  if (is_open()) survey_.announce(site, dtype, shape);
}

Outcome Engine::record(std::string_view name, const TensorView& tensor) noexcept {
  if (!is_open()) return outcome_when_not_open();
  if (const Outcome verdict = check_view(tensor); is_refusal(verdict)) return verdict;
  SiteTable::Found found{.refusal = Outcome::too_many_names};
  guarded("Capture failed", [&] { found = sites_.find_or_add(name); });
  if (found.site == nullptr) return found.refusal;
  if (steps_.token() == 0) return Outcome::no_step;
  return take_source(*found.site, {.shape = tensor.shape, .values = tensor},
                     {.call = next_call(*found.site)});
}

Outcome Engine::add_trigger(std::string_view reason, bool exception) noexcept {
  const std::optional<std::int64_t> step = steps_.latest_step();
  const wire::TriggerEntry entry{.seq = sender_.next_seq(),
                                 .step = step.value_or(0),
                                 .has_step = step ? 1U : 0U,
                                 .is_exception = exception ? 1U : 0U};
  if (sender_.journal().add_trigger(entry, reason)) return Outcome::recorded;
  warn_once("triggers",
            "There have been thousands of triggers, or /dev/shm is full, so further ones from this "
            "process are ignored. An alert or a crash still keeps the window.");
  return Outcome::dropped;
}

Outcome Engine::trigger(std::string_view reason) noexcept {
  if (!is_open()) return outcome_when_not_open();
  if (!steps_.has_had_window()) {
    warn_once("no window", "A trigger has no tensors to keep without a WindowListener. Add one.");
  }
  return add_trigger(reason, false);
}

void Engine::note_exception(std::string_view description) noexcept {
  if (is_open() && steps_.has_had_window()) add_trigger(description, true);
}

Outcome Engine::log(std::string_view name, const TensorView& value,
                    std::optional<std::int64_t> step) noexcept {
  if (!is_open()) return outcome_when_not_open();
  if (const Outcome verdict = check_view(value); is_refusal(verdict)) return verdict;
  return log_with(name, step, [&](Site& site, const Moment& moment) {
    return emitter_.log(site, {.shape = value.shape, .values = value}, moment);
  });
}

}  // namespace tensortap::detail
