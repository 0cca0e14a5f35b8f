// The Taker's part in tensors on a GPU: which of them can be served without waiting, and how.

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "gpu/cuda/gpu.h"
#include "gpu/device_work.h"
#include "lifecycle/attempts.h"
#include "routing/routing.h"
#include "tensortap/capture/taker.h"

namespace tensortap::detail {
namespace {

enum class StreamState : std::uint8_t { running, capturing, failed };

StreamState state_of_stream(const DeviceTensor& tensor, DeviceQueue& devices) noexcept {
  const gpu::Gpu* device = gpu::Gpu::find(tensor.device);
  bool capturing = tensor.capturing;
  if (!capturing && device != nullptr &&
      !devices.attempt([&] { capturing = device->is_capturing(tensor.stream); })) {
    return StreamState::failed;
  }
  return capturing ? StreamState::capturing : StreamState::running;
}

/// Null, with one warning, if the kernels cannot run there.
gpu::Gpu* ready_gpu(int ordinal, Warnings& warnings) {
  gpu::Gpu* device = gpu::Gpu::find(ordinal);
  const std::string_view fault = device != nullptr ? device->prepare() : "it is not NVIDIA's";
  if (fault.empty()) return device;
  warnings.once("no kernels", [&] {
    return fmt::format(
        "Capture's kernels cannot run on this GPU: {}. In Python, about 20 Torch ops stand in for "
        "each tensor's statistics, which can make a step several times slower. All else waits for "
        "the GPU. Select fewer tensors, or fewer steps with `every`.",
        fault);
  });
  return nullptr;
}

bool may_copy_later(const TensorView& tensor, const Plan& plan) noexcept {
  return plan.async_copy || (plan.fused_stats && tensor.element_count() == 1);
}

/// Statistics by Torch ops, if those are all that `listeners` want.
std::optional<gpu::TensorWork> work_by_torch_ops(const DeviceTensor& tensor, const Route& route,
                                                 ListenerSet listeners, DeviceQueue& devices) {
  const auto is_due = [&](const Reduction& each) { return (each.listeners & listeners) != 0; };
  const auto is_other = [&](const Reduction& each) {
    return is_due(each) &&
           (each.reducer != &stats_reducer || (each.listeners & route.need_host) != 0);
  };
  if (!tensor.torch_ops || std::ranges::any_of(route.reductions, is_other)) return std::nullopt;
  std::vector<TorchOpsRow*> rows;
  devices.attempt([&] { rows = tensor.torch_ops(); });
  const Late result = late_torch_ops(std::move(rows));
  gpu::TensorWork work;
  work.results.assign(route.reductions.size(), result);
  return work;
}

}  // namespace

struct Taker::DeviceWork : gpu::TensorWork {
  ListenerSet listeners = 0;  ///< those that it is for
};

std::optional<Taker::DeviceWork> Taker::plan_on_device(const DeviceItem& item, const Moment& moment,
                                                       Take take) {
  const Plan& plan = *moment.plan;
  const DeviceTensor& tensor = item.tensor;
  const Route& route = routing_.planner.route(*item.site, plan);
  const auto wanting = [&](Want want, ListenerSet listeners) -> ListenerSet {
    return (take.only & want) != 0 ? listeners & moment.due & ~routing_.steps.skipped() : 0;
  };
  // Once the values must come over anyway, the host serves every listener.
  if (!tensor.dense || !gpu::is_readable(tensor.view) ||
      wanting(want_mask, route.masked_by_it) != 0 || wanting(want_custom, route.custom) != 0) {
    return std::nullopt;
  }
  if (const ListenerSet whole = wanting(want_whole, route.whole);
      whole != 0 &&
      ((whole & route.need_host) != 0 || route.selection != nullptr ||
       !may_copy_later(tensor.view, plan) || !ready_gpu(tensor.device, routing_.warnings))) {
    return std::nullopt;
  }
  const ListenerSet reduced = wanting(want_reduced, route.reduced);
  if (reduced == 0) return DeviceWork();

  Attempt& attempt = attempts_.current();
  std::optional<gpu::TensorWork> work =
      plan.fused_stats && ready_gpu(tensor.device, routing_.warnings) != nullptr
          ? work_for(attempt, *item.site, route, reduced, tensor.view)
          : work_by_torch_ops(tensor, route, reduced, attempt.devices);
  if (!work) return std::nullopt;
  return DeviceWork{std::move(*work), reduced};
}

void Taker::give_up_on_device(const DeviceItem& item, const Moment& moment, Take take,
                              bool in_graph) {
  Emitter& emitter = attempts_.current().emitter;
  if (!in_graph) return emitter.give_up(*item.site, moment, take, wire::Reason::gpu_failed);
  if (add_to_graph(item, take) || moment.token == 0) return;
  // Whoever follows the graph takes the gradients at each replay.
  if (routing_.graph != nullptr && take.provisional) return;
  emitter.give_up(*item.site, moment, take, wire::Reason::cuda_graph);
  warn_of_graph(item.site->name);
}

std::size_t Taker::take_on_device(std::span<const DeviceItem> batch, Take take) noexcept {
  const Moment moment = routing_.steps.now();
  if (batch.empty() || !attempts_.is_open()) return batch.size();
  const DeviceTensor& first = batch.front().tensor;
  const auto elsewhere = std::ranges::find_if(batch, [&](const DeviceItem& item) {
    return item.tensor.device != first.device || item.tensor.stream != first.stream;
  });
  batch = {batch.begin(), elsewhere};

  Attempt& attempt = attempts_.current();
  std::vector<DeviceWork> work;
  routing_.warnings.guard("Capture failed", [&] {
    if (const StreamState state = state_of_stream(first, attempt.devices);
        state != StreamState::running) {
      work.resize(batch.size());
      for (const DeviceItem& item : batch) {
        give_up_on_device(item, moment, take, state == StreamState::capturing);
      }
      return;
    }
    attempt.devices.poll();
    std::vector<gpu::Reading*> readings;
    ListenerSet listeners = 0;
    for (const DeviceItem& item : batch) {
      std::optional<DeviceWork> next = plan_on_device(item, moment, take);
      if (!next) break;
      for (const auto& reading : next->readings) readings.push_back(reading.get());
      listeners |= next->listeners;
      work.push_back(std::move(*next));
    }
    // Before any record has room in the ring, where it could hold up the next one for good.
    if (!readings.empty()) {
      const Budget::Meter meter(attempt.budget, *moment.plan, listeners);
      attempt.devices.attempt([&] {
        gpu::Gpu::find(first.device)->reduce(readings, first.stream);
        for (const gpu::Reading* reading : readings) attempt.devices.meter(reading->parcel);
      });
    }
    for (std::size_t index = 0; index < work.size(); ++index) {
      const DeviceItem& item = batch[index];
      take_source(*item.site, Source::on_device(item.tensor, work[index].results), moment, take);
    }
  });
  return work.size();
}

std::optional<Outcome> Taker::log_on_device(std::string_view name, DeviceTensor& value,
                                            std::optional<std::int64_t> step) noexcept {
  if (!attempts_.is_open()) return attempts_.outcome_when_not_open();
  std::optional<Outcome> outcome = Outcome::dropped;
  routing_.warnings.guard("Capture failed", [&] {
    const Plan& plan = routing_.steps.plan();
    Attempt& attempt = attempts_.current();
    const StreamState state = state_of_stream(value, attempt.devices);
    if (plan.enabled && state == StreamState::running &&
        !(value.dense && gpu::is_readable(value.view) && may_copy_later(value.view, plan) &&
          ready_gpu(value.device, routing_.warnings) != nullptr)) {
      outcome.reset();
      return;
    }
    outcome = log_with(name, step, [&](Site& site, const Moment& moment) {
      if (state == StreamState::running) {
        attempt.devices.poll();
        return attempt.emitter.log(site, Source::on_device(value, {}), moment);
      }
      if (state == StreamState::capturing) warn_of_graph(name);
      return attempt.sender.give_up(
          site, {.step = moment.step, .mode = moment.mode},
          state == StreamState::capturing ? wire::Reason::cuda_graph : wire::Reason::gpu_failed);
    });
  });
  return outcome;
}

}  // namespace tensortap::detail
