#include "reducers/emitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <new>

#include "reducers/selected_values.h"
#include "tensortap/error.h"

namespace tensortap::detail {

wire::Label Emitter::label_for(const Site& site, const Moment& moment, Take take, Kind kind,
                               Series series, DType dtype) noexcept {
  return {.step = moment.step,
          .mode = moment.mode,
          .attributes = site.attributes_id.load(std::memory_order_relaxed),
          .call = take.call,
          .kind = kind,
          .series = series,
          .dtype = dtype,
          .flags = take.provisional ? wire::flag_replaces : std::uint8_t{0}};
}

Outcome Emitter::take(Site& site, const Source& source, const Moment& moment, Take take) {
  const Offer offer{site, planner_.route(site, *moment.plan), moment, take};
  if ((offer.route.masked_by_it & moment.due) != 0 && (take.only & want_mask) != 0) [[unlikely]] {
    const SelectedValues dense(source, BasicIndex(), nullptr);
    call_masks_.set(site, dense.source().values, moment);
  }
  Outcome outcome = Outcome::skipped;
  for (std::size_t excerpt = 0; excerpt < offer.route.excerpts.size(); ++excerpt) {
    const Excerpt& part = offer.route.excerpts[excerpt];
    if ((part.listeners & moment.due) == 0) continue;
    outcome = join(outcome, part.is_whole() ? take_values(offer, excerpt, source)
                                            : take_part(offer, excerpt, source));
  }
  return outcome;
}

Outcome Emitter::take_part(const Offer& offer, std::size_t excerpt, const Source& source) {
  const Excerpt& part = offer.route.excerpts[excerpt];
  const auto is_due = [&](const Output& output) {
    return output.excerpt == excerpt && is_wanted(output, offer.moment, offer.take);
  };
  if (std::ranges::none_of(offer.route.outputs, is_due)) return Outcome::skipped;
  CallMasks::MaskPtr mask;
  if (part.mask != nullptr) {
    mask = call_masks_.find(*part.mask, *offer.route.counted_by, offer.take.call, offer.moment);
  }
  if (part.index.empty() && mask == nullptr) return take_values(offer, excerpt, source);

  std::optional<SelectedValues> selected;
  wire::Reason reason = wire::Reason::unsupported;
  try {
    const ShardPlace* place = places_.find(offer.site);
    if (place != nullptr && !std::ranges::equal(place->shape, source.shape)) {
      throw BadValueError("it is one rank's shard, and `index` and `mask` need the whole tensor");
    }
    selected.emplace(source, part.index, mask.get());
  } catch (const BadValueError& error) {
    warn_of_misfit(offer, part.listeners, error.what());
  } catch (const std::bad_alloc&) {
    reason = wire::Reason::no_memory;
  }
  if (selected) return take_values(offer, excerpt, selected->source());
  for (const Output& output : offer.route.outputs) {
    if (is_due(output)) lose(output, offer.moment, reason);
  }
  return Outcome::dropped;
}

Outcome Emitter::take_values(const Offer& offer, std::size_t excerpt, const Source& source) {
  const Route& route = offer.route;
  const ListenerSet due = route.excerpts[excerpt].listeners & offer.moment.due;
  Outcome outcome = Outcome::skipped;
  if ((route.whole & due) != 0 && (offer.take.only & want_whole) != 0) {
    for (const Output& output : route.outputs) {
      if (output.is_reduced() || (output.listeners & due) == 0) continue;
      outcome = join(
          outcome, gives_way(offer, output) ? Outcome::dropped : keep_whole(offer, output, source));
    }
  }
  if ((route.reduced & due) == 0 || (offer.take.only & want_reduced) == 0) return outcome;
  return join(outcome, keep_reduced(offer, excerpt, source));
}

Outcome Emitter::keep_whole(const Offer& offer, const Output& output, const Source& source) {
  const auto& [site, route, moment, take] = offer;
  const ListenerSet due = output.listeners & moment.due;
  if ((due & ~moment.plan->windows) == 0) {
    return send_whole(site, *output.target, source, moment, take, route.encoding, Series::window);
  }
  if (route.selection != nullptr && (due & moment.plan->peek) == 0 && source.selected == nullptr) {
    if (const auto sent = send_masked(site, *output.target, route, source, moment, take))
      return *sent;
  }
  return send_whole(site, *output.target, source, moment, take, route.encoding);
}

Outcome Emitter::send_whole(Site& site, Site& target, const Source& source, const Moment& moment,
                            Take take, Encoding encoding, Series series) noexcept {
  Message message{.label = label_for(site, moment, take, Kind::tensor, series, source.values.dtype),
                  .shape = source.shape,
                  .parts = {&source.values, 1}};
  if (source.indices == nullptr) {
    if (source.values.element_count() == 1) {
      if (series != Series::window) message.label.series = Series::values;
    } else {
      message.label.encoding = encoding;
    }
    if (source.device != nullptr) [[unlikely]]
      return devices_.send_copy(target, message, *source.device, moment.plan->policy);
    return sender_.send(target, message, moment.plan->policy);
  }
  static constexpr std::array<std::int64_t, 1> two{2};
  const std::array<TensorView, 3> parts{
      TensorView{.data = source.indices->shape.data(), .dtype = DType::int64, .shape = two},
      *source.indices, source.values};
  message.label.layout = Layout::sparse_coo;
  message.parts = parts;
  return sender_.send(target, message, moment.plan->policy);
}

Outcome Emitter::lose(const Output& output, const Moment& moment, wire::Reason reason) noexcept {
  return sender_.give_up(*output.target,
                         {.step = moment.step, .mode = moment.mode, .kind = output.kind}, reason);
}

void Emitter::give_up(Site& site, const Moment& moment, Take take, wire::Reason reason) {
  for (const Output& output : planner_.route(site, *moment.plan).outputs) {
    if (is_wanted(output, moment, take)) lose(output, moment, reason);
  }
}

void Emitter::warn_of_misfit(const Offer& offer, ListenerSet listeners, std::string_view why) {
  const auto first = static_cast<std::size_t>(std::countr_zero(listeners));
  const ListenerSpec& listener = offer.moment.plan->listeners[first];
  warnings_.once(fmt::format("misfit of listener {}", first), [&] {
    return fmt::format(
        "The listener for {} leaves out {}: {}. Such tensors are counted as dropped. Narrow its "
        "patterns, or use `exclude`.",
        listener.patterns.front(), offer.site.name, why);
  });
}

bool Emitter::gives_way(const Offer& offer, const Output& output) {
  if ((output.rivals & offer.moment.due) == 0) [[likely]]
    return false;
  lose(output, offer.moment, wire::Reason::unsupported);
  warnings_.once("rival listeners", [&] {
    return fmt::format(
        "Two listeners with different `per`, `index` or `mask` would both store {}. The later "
        "one's records are counted as dropped. Give it a `name` of its own.",
        output.target->name);
  });
  return true;
}

Outcome Emitter::log(Site& site, const Source& value, const Moment& moment) {
  const Encoding encoding = moment.plan->compression.empty()
                                ? Encoding::raw
                                : planner_.route(site, *moment.plan).encoding;
  const Outcome outcome =
      send_whole(site, site, value, moment, {.call = logged_calls_.next(site, moment)}, encoding);
  // A number may be logged outside any step, or just before the check that ends the job.
  sender_.urgent_commits().commit_if_asked(moment.plan->policy.on_full);
  return outcome;
}

}  // namespace tensortap::detail
