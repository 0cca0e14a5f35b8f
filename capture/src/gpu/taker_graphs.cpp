// The Taker's part in CUDA graphs: leaving launches in one, and recording its replays.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "gpu/captured_graph.h"
#include "gpu/device_work.h"
#include "lifecycle/attempts.h"
#include "routing/routing.h"
#include "tensortap/capture/taker.h"

namespace tensortap::detail {
namespace {

/// Only such a tensor is out of reach once the replay has ended.
bool is_inside_a_call(const Site& site) noexcept {
  return std::ranges::any_of(std::to_array({"act/", "act_grad/", "input/", "input_grad/"}),
                             [&](const char* prefix) { return site.name.starts_with(prefix); });
}

/// Numbers a replay's calls on from those that the step has had.
class ReplayCalls {
 public:
  ReplayCalls(const CapturedGraph& graph, const Moment& moment) : moment_(moment) {
    for (const auto& [site, count] : graph.calls()) {
      first_[site] = site->calls.next(moment.mode, moment.step);
      for (std::uint32_t call = 1; call < count; ++call) site->calls.next(moment.mode, moment.step);
    }
  }

  std::uint32_t of(const CapturedGraph::Tap& tap, const Route& route) {
    const auto counted = first_.find(route.counted_by);
    if (counted != first_.end()) return counted->second + tap.call;
    // A gradient whose forward is in another graph. Replays of the two come in pairs.
    const auto [own, is_new] = first_of_gradient_.try_emplace(tap.site);
    const std::uint32_t drawn = tap.site->calls.next(moment_.mode, moment_.step);
    if (is_new) own->second = drawn;
    return own->second + tap.call;
  }

 private:
  const Moment& moment_;
  std::map<const Site*, std::uint32_t> first_;
  std::map<const Site*, std::uint32_t> first_of_gradient_;
};

}  // namespace

Moment Routing::moment_of_any_step() const noexcept {
  Moment moment = steps.now();
  if (moment.token == 0) moment = {.plan = plan_for_graph, .token = ~std::uint64_t{0}};
  const Plan& plan = *moment.plan;
  for (std::size_t index = 0; plan.enabled && index < plan.listeners.size(); ++index) {
    moment.due |= ListenerSet{1} << index;
  }
  return moment;
}

void Taker::warn_of_graph(std::string_view name) noexcept {
  routing_.warnings.once("graph", [&] {
    return fmt::format(
        "{} is not captured inside a CUDA graph, and such records are counted as dropped. A graph "
        "that Python captures after `attach` records statistics, norms, histograms and "
        "fingerprints. For anything else, run a step without the graph, or log its results after "
        "the replay.",
        name);
  });
}

std::shared_ptr<CapturedGraph> Taker::begin_graph(int device) noexcept {
  if (!attempts_.is_open()) return nullptr;
  std::shared_ptr<CapturedGraph> graph;
  routing_.warnings.guard("A CUDA graph records nothing", [&] {
    routing_.plan_for_graph = &routing_.planner.plan("train");
    const Plan& plan = *routing_.moment_of_any_step().plan;
    if (gpu::Gpu* found = gpu::Gpu::find(device); found && plan.enabled && plan.fused_stats) {
      found->prepare();
    }
    graph = std::make_shared<CapturedGraph>(device);
  });
  routing_.graph = graph.get();
  routing_.steps.change_selection();
  return graph;
}

void Taker::end_graph() noexcept {
  routing_.graph = nullptr;
  routing_.steps.change_selection();
}

bool Taker::has_taps(const CapturedGraph& graph) noexcept { return !graph.taps().empty(); }

bool Taker::add_to_graph(const DeviceItem& item, Take take) {
  CapturedGraph* graph = routing_.graph;
  if (graph == nullptr || take.provisional || !is_inside_a_call(*item.site)) return false;
  const DeviceTensor& tensor = item.tensor;
  const Plan& plan = *routing_.moment_for_hooks().plan;
  const gpu::Gpu* device = gpu::Gpu::find(tensor.device);
  Attempt& attempt = attempts_.current();
  std::optional<gpu::TensorWork> work;
  if (plan.fused_stats && tensor.device == graph->device() && device != nullptr &&
      device->is_ready() && tensor.dense && gpu::is_readable(tensor.view)) {
    const Route& route = routing_.planner.route(*item.site, plan);
    work = work_for(attempt, *item.site, route, ~route.need_host, tensor.view);
  }
  attempt.devices.attempt([&] { graph->add(*item.site, take.call, tensor, work); });
  return true;
}

void Taker::replay_graph(CapturedGraph& graph, void* stream, const std::function<void()>& replay) {
  const Moment moment = routing_.steps.now();
  if (!attempts_.is_open() || moment.token == 0) return replay();
  Attempt& attempt = attempts_.current();
  const std::span<const CapturedGraph::Tap> taps = graph.taps();
  const ListenerSet present = moment.due & ~routing_.steps.skipped();
  std::vector<std::optional<gpu::TensorWork>> work(moment.due != 0 ? taps.size() : 0);
  ListenerSet listeners = 0;
  const bool armed = attempt.devices.attempt([&] {
    attempt.devices.poll();
    for (std::size_t index = 0; index < work.size(); ++index) {
      const CapturedGraph::Tap& tap = taps[index];
      const Route& route = routing_.planner.route(*tap.site, *moment.plan);
      if (tap.launched.empty()) continue;
      auto due = work_for(attempt, *tap.site, route, present & ~route.need_host, tap.view());
      if (!due || !CapturedGraph::fit(tap, *due)) continue;
      work[index] = std::move(due);
      listeners |= route.reduced & present;
    }
    if (listeners == 0) return;
    const Budget::Meter meter(attempt.budget, *moment.plan, listeners);
    graph.arm(work, stream);
    for (const std::optional<gpu::TensorWork>& due : work) {
      if (!due) continue;
      for (const auto& reading : due->readings) attempt.devices.meter(reading->parcel);
    }
  });
  replay();

  // Only now, since a record that waits for room in the ring would keep the replay from starting.
  routing_.warnings.guard("Capture failed", [&] {
    if (work.empty()) return;
    ReplayCalls calls(graph, moment);
    for (std::size_t index = 0; index < taps.size(); ++index) {
      const CapturedGraph::Tap& tap = taps[index];
      const Route& route = routing_.planner.route(*tap.site, *moment.plan);
      const Take take{.call = calls.of(tap, route), .only = want_reduced};
      const std::optional<gpu::TensorWork>& due = work[index];
      Moment served = moment;
      served.due &= due && armed ? route.reduced & ~route.need_host : 0;
      if (due && served.due != 0) {
        const DeviceTensor tensor{.view = tap.view()};
        take_source(*tap.site, Source::on_device(tensor, due->results), served, take);
      }
      Moment lost = moment;
      lost.due &= ~served.due & (route.reduced | route.whole);
      if (lost.due == 0) continue;
      attempt.emitter.give_up(*tap.site, lost, {},
                              armed ? wire::Reason::cuda_graph : wire::Reason::gpu_failed);
      if (armed) warn_of_graph(tap.site->name);
    }
  });
}

}  // namespace tensortap::detail
