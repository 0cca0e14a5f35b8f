#include "gpu/device_queue.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <string>
#include <tuple>

#include "tensortap/core/stat_field.h"

namespace tensortap::detail {
namespace {

// The writer cannot pass a record that waits, so statistics come over early once this share of the
// ring lies behind them, or once they take 20 MiB of the device.
constexpr double most_ring_held_up = 0.25;
constexpr std::size_t most_unfetched_rows = std::size_t{1} << 18U;

template <typename T>
void put(std::span<std::byte> data, const T& value) noexcept {
  std::memcpy(data.data(), &value, sizeof(value));
}

}  // namespace

DeviceQueue::DeviceQueue(Sender& sender, ring::Memory& memory, Warnings& warnings)
    : sender_(sender), warnings_(warnings), pin_(memory, warnings) {
  sender.back_pressure().set_relief([this] {
    advance();
    return busy();
  });
}

template <typename Call>
bool DeviceQueue::attempt(const Call& call) noexcept {
  try {
    call();
    return true;
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    warnings_.once("device failed", [&] {
      return fmt::format("Capture on the GPU failed, so some records are dropped and counted: {}",
                         cause.substr(0, cause.find('\n')));
    });
    return false;
  }
}

Late DeviceQueue::summarise(DeviceTensor& tensor, bool fused) {
  Late late = std::make_shared<LateStats>();
  std::list<Unfetched> job;
  if (attempt([&] { job.push_back({tensor.engine, tensor.summarise(fused), late}); })) {
    const std::scoped_lock lock(mutex_);
    if (!closed_) {
      if (unfetched_.empty()) unfetched_since_ = sender_.producer().head();
      unfetched_rows_ += job.front().summaries->count;
      unfetched_.splice(unfetched_.end(), job);
      ++jobs_;
      return late;
    }
  }
  late->settled = true;
  return late;
}

Outcome DeviceQueue::send_formula(Site& site, Message& message, Formula formula,
                                  FullPolicy policy) noexcept {
  const std::size_t size = formula.gives == Formula::Gives::stats ? sizeof(Stats) : sizeof(double);
  return sender_.send_later(site, message, size, policy, [&](Room& room) {
    return attempt([&] {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back({{&site, message.label, std::move(room)}, std::move(formula)});
      if (try_to_finish(waiting_.back())) waiting_.pop_back();
    });
  });
}

Outcome DeviceQueue::send_copy(Site& site, Message& message, DeviceTensor& tensor,
                               FullPolicy policy) noexcept {
  const TensorView view{.dtype = tensor.dtype, .shape = tensor.shape};
  // A number is no reason to pin the ring.
  const bool direct = view.element_count() > 1 && pin_.holds(tensor.engine);
  std::shared_ptr<bool> spoiled;
  return sender_.send_later(site, message, view.byte_count(), policy, [&](Room& room) {
    std::list<Flight> job;
    const bool started = attempt([&] {
      if (!spoiled) spoiled = std::make_shared<bool>(false);
      Flight& flight = job.emplace_back();
      flight.engine = tensor.engine;
      flight.spoiled = spoiled;
      // Last, since room that a device may write to must not be given up.
      flight.transfer =
          tensor.copy(room.offset, room.data.size(), direct ? room.data.data() : nullptr);
    });
    const std::scoped_lock lock(mutex_);
    if (!started || closed_) return false;
    job.front().destination.emplace(Destination{&site, message.label, std::move(room)});
    flights_.splice(flights_.end(), job);
    ++jobs_;
    return true;
  });
}

bool DeviceQueue::paused() noexcept {
  std::shared_ptr<CopyEngine> engine;
  {
    const std::scoped_lock lock(mutex_);
    if (!flights_.empty()) {
      engine = flights_.front().engine;
    } else if (!unfetched_.empty()) {
      engine = unfetched_.front().engine;
    }
  }
  bool capturing = false;  // a device that has failed cannot say, and its transfers fail too
  if (engine) attempt([&] { capturing = engine->capturing(); });
  return capturing;
}

void DeviceQueue::poll() noexcept {
  if (!busy()) return;
  bool pressing = false;
  {
    const std::scoped_lock lock(mutex_);
    pressing = !unfetched_.empty() &&
               (unfetched_rows_ > most_unfetched_rows ||
                sender_.producer().share_claimed_since(unfetched_since_) > most_ring_held_up);
  }
  if (pressing) fetch();
  collect();
}

void DeviceQueue::advance() noexcept {
  if (!busy()) return;
  fetch();
  collect();
}

void DeviceQueue::fetch() noexcept {
  std::list<Unfetched> jobs;
  {
    const std::scoped_lock lock(mutex_);
    jobs.swap(unfetched_);
    unfetched_rows_ = 0;
  }
  bool capturing = false;
  if (!jobs.empty()) attempt([&] { capturing = jobs.front().engine->capturing(); });

  while (!capturing && !jobs.empty()) {
    const std::uint64_t stream = jobs.front().engine->stream();
    std::list<Unfetched> batch;
    for (auto job = jobs.begin(); job != jobs.end();) {
      const auto current = job++;
      if (current->engine->stream() == stream) batch.splice(batch.end(), jobs, current);
    }
    std::list<Flight> started;
    const bool sound = attempt([&] {
      Flight& flight = started.emplace_back();
      flight.engine = batch.front().engine;
      std::vector<const DeviceSummaries*> summaries;
      for (const Unfetched& job : batch) {
        if (job.late.expired()) continue;
        summaries.push_back(job.summaries.get());
        flight.awaited.push_back({job.late, job.summaries->count});
      }
      if (!summaries.empty()) flight.transfer = flight.engine->fetch(summaries);
    });

    const std::scoped_lock lock(mutex_);
    if (sound && started.front().transfer && !closed_) {
      flights_.splice(flights_.end(), started);
      ++jobs_;
    } else {
      for (const Unfetched& job : batch) {
        if (const Late late = job.late.lock()) late->settled = true;
      }
      finish_waiting();
    }
    jobs_ -= batch.size();
  }
  const std::scoped_lock lock(mutex_);
  unfetched_.splice(unfetched_.begin(), jobs);
}

void DeviceQueue::collect() noexcept {
  // One thread at a time, so that a record's fragments land in order.
  if (collecting_.exchange(true)) return;
  std::list<Flight> flights;
  {
    const std::scoped_lock lock(mutex_);
    flights.swap(flights_);
  }
  bool capturing = false;
  if (!flights.empty()) attempt([&] { capturing = flights.front().engine->capturing(); });

  std::list<Flight> still_flying;
  while (!capturing && !flights.empty()) {
    Flight& flight = flights.front();
    Bytes bytes;
    const bool sound = attempt([&] { bytes = flight.transfer->arrived(); });
    if (bytes || !sound) {
      land(flight, bytes);
      flights.pop_front();
      continue;
    }
    // Those behind it on its stream cannot have arrived, but other streams may be ahead.
    const std::uint64_t stream = flight.engine->stream();
    for (auto other = flights.begin(); other != flights.end();) {
      const auto current = other++;
      if (current->engine->stream() != stream) continue;
      still_flying.splice(still_flying.end(), flights, current);
    }
  }
  {
    const std::scoped_lock lock(mutex_);
    flights_.splice(flights_.begin(), flights);
    flights_.splice(flights_.begin(), still_flying);
  }
  collecting_ = false;
}

void DeviceQueue::land(Flight& flight, Bytes bytes) noexcept {
  if (flight.destination) {
    Room& room = flight.destination->room;
    if (!bytes || bytes->size() != room.data.size()) *flight.spoiled = true;
    if (!bytes || *flight.spoiled) {
      drop(*flight.destination);
    } else {
      if (bytes->data() != room.data.data()) std::ranges::copy(*bytes, room.data.begin());
      room.reservation.commit();
    }
  } else {
    const std::scoped_lock lock(mutex_);
    std::span<const std::byte> rows = bytes.value_or(std::span<const std::byte>());
    for (const Awaited& awaited : flight.awaited) {
      const std::size_t size = awaited.rows * sizeof(Summary);
      if (const Late late = awaited.late.lock()) {
        late->settled = true;
        if (size <= rows.size()) late->stats = stats_from_summaries(rows.first(size));
      }
      rows = rows.subspan(std::min(size, rows.size()));
    }
    finish_waiting();
  }
  --jobs_;
}

bool DeviceQueue::try_to_finish(Waiting& waiting) noexcept {
  const Formula& formula = waiting.formula;
  const auto is_settled = [](const Late& part) { return part->settled; };
  if (!closed_ && !std::ranges::all_of(formula.parts, is_settled)) return false;

  Room& room = waiting.destination.room;
  long double squares = formula.squares;
  for (const Late& part : formula.parts) {
    const std::optional<Stats>& stats = part->stats;
    if (!stats) {
      drop(waiting.destination);
      return true;
    }
    if (formula.gives == Formula::Gives::stats) put(room.data, *stats);
    const long double norm = norm_of(*stats);
    squares += norm * norm;
  }
  if (formula.gives == Formula::Gives::norm) {
    put(room.data, static_cast<double>(std::sqrt(squares)));
  }
  room.reservation.commit();
  return true;
}

void DeviceQueue::finish_waiting() noexcept {
  waiting_.remove_if([this](Waiting& waiting) { return try_to_finish(waiting); });
}

void DeviceQueue::drop(Destination& destination) noexcept {
  destination.room.reservation.abort();
  // If the last fragment was never reserved, the Sender has counted the record.
  if (destination.room.last) {
    sender_.journal().drop(*destination.site, destination.label, wire::Reason::gpu_failed);
  }
}

void DeviceQueue::close(std::optional<std::chrono::nanoseconds> patience) noexcept {
  const bool may_call = patience && !paused();
  if (may_call && busy()) sender_.back_pressure().wait_for_relief(*patience);
  const bool quiet = may_call && !busy();

  std::list<Unfetched> unfetched;
  std::list<Flight> flights;
  bool lost = false;
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    unfetched.swap(unfetched_);
    flights.swap(flights_);
    jobs_ -= unfetched.size();
    lost = !waiting_.empty() || !flights.empty();
    finish_waiting();
  }
  for (Flight& flight : flights) {
    land(flight, std::nullopt);
    // Giving back pinned memory calls the driver.
    if (!may_call) std::ignore = flight.transfer.release();
  }
  pin_.release(quiet);
  if (!lost) return;
  warnings_.once("device late", [] {
    return "The Recorder closed before the GPU had finished, so its last records are dropped and "
           "counted. Synchronise and then close, or raise ring.block_timeout.";
  });
}

}  // namespace tensortap::detail
