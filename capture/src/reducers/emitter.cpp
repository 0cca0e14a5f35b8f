#include "reducers/emitter.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "reducers/norm_attributes.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/stat_field.h"

namespace tensortap::detail {

std::uint8_t want_of(ListenerType type) noexcept {
  if (type == ListenerType::histogram) return want_histogram;
  return type == ListenerType::stats || type == ListenerType::norm ? want_stats : want_whole;
}

Kind kind_of(ListenerType type) noexcept {
  if (type == ListenerType::histogram) return Kind::histogram;
  return type == ListenerType::stats ? Kind::stats : Kind::tensor;
}

namespace {

bool is_wanted(const Output& output, const Moment& moment, Take take) noexcept {
  return (output.listeners & moment.due) != 0 && (want_of(output.type) & take.only) != 0;
}

/// How many elements a sparse tensor leaves out.
std::uint64_t implicit_zeros(const Source& source) noexcept {
  if (source.indices == nullptr) return 0;
  return TensorView{.shape = source.shape}.element_count() - source.values.element_count();
}

Stats stats_of(const Source& source) noexcept {
  Stats stats = compute_stats(source.values);
  if (source.indices != nullptr) stats.merge(stats_of_zeros(implicit_zeros(source)));
  return stats;
}

void encode_histogram(const Source& source, std::vector<std::byte>& payload) {
  thread_local BinCounts bins;
  bins.clear();
  bins.add(source.values);
  bins.add_zeros(implicit_zeros(source));
  bins.encode(payload);
}

/// One drop makes the whole take `dropped`.
Outcome join(Outcome so_far, Outcome next) noexcept {
  return so_far == Outcome::dropped || next == Outcome::skipped ? so_far : next;
}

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
  const Route& route = planner_.route(site, *moment.plan);
  Outcome outcome = Outcome::skipped;
  for (const Output& output : route.outputs) {
    if (want_of(output.type) != want_whole || !is_wanted(output, moment, take)) continue;
    std::optional<Outcome> sent;
    if ((output.listeners & moment.due & ~moment.plan->windows) == 0) {
      sent = send_whole(site, *output.target, source, moment, take, route.encoding, Series::window);
    } else if (route.selection != nullptr &&
               (output.listeners & moment.due & moment.plan->peek) == 0) {
      sent = send_masked(site, *output.target, route, source, moment, take);
    }
    if (!sent) sent = send_whole(site, *output.target, source, moment, take, route.encoding);
    outcome = join(outcome, *sent);
  }

  const bool stats = (route.stats & moment.due) != 0 && (take.only & want_stats) != 0;
  const bool histogram = (route.histogram & moment.due) != 0 && (take.only & want_histogram) != 0;
  if (!stats && !histogram) return outcome;
  Borrowed<Reduction> borrowed;
  Reduction& reduction = *borrowed;
  reduction.site = &site;
  reduction.moment = moment;
  reduction.take = take;
  reduction.dtype = source.values.dtype;
  reduction.shape.assign(source.shape.begin(), source.shape.end());
  const bool late = stats && source.device != nullptr;
  reduction.stats = stats && !late ? std::optional(stats_of(source)) : std::nullopt;
  reduction.late.reset();
  if (late) reduction.late = devices_.summarise(*source.device, moment.plan->fused_stats);
  reduction.histogram.clear();
  if (histogram) encode_histogram(source, reduction.histogram);
  if (!take.provisional) return join(outcome, send_reduction(reduction));
  hold(reduction);
  reduction.late.reset();  // the one that it has replaced need not be fetched
  return join(outcome, Outcome::recorded);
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

Outcome Emitter::send_number(Site& site, double number, const Moment& moment, Take take) noexcept {
  const Source source{.shape = {}, .values = {.data = &number, .dtype = DType::float64}};
  return send_whole(site, site, source, moment, take, Encoding::raw);
}

Outcome Emitter::send_late_norm(Site& site, std::vector<Late> parts, long double squares,
                                const Moment& moment, Take take) noexcept {
  Message message{
      .label = label_for(site, moment, take, Kind::tensor, Series::values, DType::float64),
      .shape = {},
      .parts = {}};
  return devices_.send_formula(site, message,
                               {DeviceQueue::Formula::Gives::norm, std::move(parts), squares},
                               moment.plan->policy);
}

Outcome Emitter::send_late_stats(Site& target, const Reduction& reduction) {
  Message message{.label = label_for(*reduction.site, reduction.moment, reduction.take, Kind::stats,
                                     Series::stats, reduction.dtype),
                  .shape = reduction.shape,
                  .parts = {}};
  return devices_.send_formula(target, message, {.parts = {reduction.late}},
                               reduction.moment.plan->policy);
}

Outcome Emitter::send_reduction(const Reduction& reduction) {
  Site& site = *reduction.site;
  const Moment& moment = reduction.moment;
  const auto send = [&](Site& target, Kind kind, Series series, std::span<const std::byte> bytes) {
    const auto size = static_cast<std::int64_t>(bytes.size());
    const TensorView part{.data = bytes.data(), .dtype = DType::uint8, .shape = {&size, 1}};
    Message message{.label = label_for(site, moment, reduction.take, kind, series, reduction.dtype),
                    .shape = reduction.shape,
                    .parts = {&part, 1}};
    return sender_.send(target, message, moment.plan->policy);
  };

  Outcome outcome = Outcome::skipped;
  for (const Output& output : planner_.route(site, *moment.plan).outputs) {
    if ((output.listeners & moment.due) == 0) continue;
    if (output.type == ListenerType::histogram && !reduction.histogram.empty()) {
      outcome = join(
          outcome, send(*output.target, Kind::histogram, Series::histograms, reduction.histogram));
    } else if (output.type == ListenerType::stats && reduction.stats) {
      outcome = join(outcome, send(*output.target, Kind::stats, Series::stats,
                                   std::as_bytes(std::span(&*reduction.stats, 1))));
    } else if (output.type == ListenerType::stats && reduction.late) {
      outcome = join(outcome, send_late_stats(*output.target, reduction));
    } else if (output.type == ListenerType::norm && (reduction.stats || reduction.late)) {
      const double norm = reduction.stats ? norm_of(*reduction.stats) : 0;
      label_norm(sender_.journal(), site, *output.target, output.total);
      outcome = join(
          outcome, reduction.late
                       ? send_late_norm(*output.target, {reduction.late}, 0, moment, reduction.take)
                       : send_number(*output.target, norm, moment, reduction.take));
      if (output.total != nullptr) {
        norm_totals_.add(*output.total, moment.mode, moment.step, site, norm, reduction.late,
                         reduction.take.provisional);
      }
    }
  }
  return outcome;
}

void Emitter::hold(Reduction& reduction) {
  const std::scoped_lock lock(mutex_);
  const std::size_t number = reduction.site->number;
  if (number >= held_place_.size()) held_place_.resize(number + 1);
  std::size_t& place = held_place_[number];
  if (place < held_count_ && held_[place].site == reduction.site) {
    // Statistics and a histogram may come from separate takes.
    if (!reduction.stats && !reduction.late) {
      reduction.stats = held_[place].stats;
      reduction.late = held_[place].late;
    }
    if (reduction.histogram.empty()) std::swap(reduction.histogram, held_[place].histogram);
  } else {
    if (held_count_ == held_.size()) held_.emplace_back();
    place = held_count_++;
  }
  std::swap(held_[place], reduction);
}

void Emitter::settle() {
  std::unique_lock lock(mutex_);
  if (held_count_ == 0) return;
  // Sending may wait for the writer, which must not happen under the lock.
  std::vector<Reduction> batch = std::exchange(held_, {});
  const std::size_t count = std::exchange(held_count_, 0);
  lock.unlock();
  for (const Reduction& reduction : std::span(batch).first(count)) send_reduction(reduction);
  lock.lock();
  if (held_.empty()) held_ = std::move(batch);
}

void Emitter::end_step(const Moment& moment) {
  settle();
  for (NormTotals::Result& result : norm_totals_.collect(moment.mode)) {
    const Take take{.provisional = result.replaces};
    if (result.late.empty()) {
      send_number(*result.total, static_cast<double>(std::sqrt(result.squares)), moment, take);
    } else {
      send_late_norm(*result.total, std::move(result.late), result.squares, moment, take);
    }
  }
}

void Emitter::give_up(Site& site, const Moment& moment, Take take, wire::Reason reason) {
  for (const Output& output : planner_.route(site, *moment.plan).outputs) {
    if (!is_wanted(output, moment, take)) continue;
    sender_.give_up(*output.target,
                    {.step = moment.step, .mode = moment.mode, .kind = kind_of(output.type)},
                    reason);
  }
}

Outcome Emitter::log(Site& site, const Source& value, const Moment& moment) {
  const Encoding encoding = moment.plan->compression.empty()
                                ? Encoding::raw
                                : planner_.route(site, *moment.plan).encoding;
  return send_whole(site, site, value, moment, {.call = logged_calls_.next(site, moment)},
                    encoding);
}

}  // namespace tensortap::detail
