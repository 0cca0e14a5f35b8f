#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "tensortap/capture/device.h"
#include "tensortap/capture/router.h"
#include "tensortap/outcome.h"
#include "tensortap/tensor_view.h"

namespace tensortap {
struct SummaryArray;
}

namespace tensortap::detail {

class CapturedGraph;
struct Moment;
struct Source;

struct Take {
  std::uint32_t call = 0;
  std::uint8_t only = want_all;  ///< leaves out the other listeners
  /// A later take of this site in this step replaces this one, as a gradient's next partial sum
  /// does. Reductions are held back until `flush_pending`; a whole tensor is stored and then
  /// hidden.
  bool provisional = false;
};

/// A coalesced COO tensor.
struct SparseView {
  std::span<const std::int64_t> shape;  ///< the dense one
  TensorView indices;                   ///< int64 [sparse dimensions, entries]
  TensorView values;                    ///< [entries, the other dimensions...]
};

/// One of many tensors that are taken at the same moment, as a model's parameters are.
struct BatchItem {
  Site* site = nullptr;
  TensorView tensor;
};

struct DeviceItem {
  Site* site = nullptr;
  DeviceTensor tensor;
};

/// Checks each tensor that it is given, and serves the due listeners with it. Any thread may call
/// any member, also after the Recorder has closed or in a forked child.
class Taker {
 public:
  Taker(Routing& routing, Attempts& attempts) noexcept : routing_(routing), attempts_(attempts) {}

  /// What `Recorder::record` and `Recorder::log` do.
  Outcome record(std::string_view name, const TensorView& tensor) noexcept;
  Outcome log(std::string_view name, const TensorView& value,
              std::optional<std::int64_t> step) noexcept;

  Outcome take(Site& site, const TensorView& tensor, Take take) noexcept;
  Outcome take(Site& site, const SparseView& tensor, Take take) noexcept;
  /// `take` for each, in order.
  void take(std::span<const BatchItem> batch, Take take) noexcept;
  /// Serves the listeners without waiting for the device, in one launch for as many of the batch's
  /// first tensors as it can. Returns how many: 0 if they need the first one's values on the host.
  std::size_t take_on_device(std::span<const DeviceItem> batch, Take take) noexcept;
  /// `log` without waiting. No outcome if the values are needed on the host.
  std::optional<Outcome> log_on_device(std::string_view name, DeviceTensor& value,
                                       std::optional<std::int64_t> step) noexcept;

  /// Just before `device` begins to capture a CUDA graph. Until `end_graph`, hooks find every
  /// listener due, and what they offer goes into the result, which must last so long. May be null.
  std::shared_ptr<CapturedGraph> begin_graph(int device) noexcept;
  void end_graph() noexcept;
  /// Whether a hook has offered anything to it.
  static bool has_taps(const CapturedGraph& graph) noexcept;
  /// Runs `replay`, which launches that graph on `stream`, and records it in the current step.
  void replay_graph(CapturedGraph& graph, void* stream, const std::function<void()>& replay);

  /// Runs `work`, which makes a tensor readable at some cost and then takes it. Under
  /// `capture.max_overhead` that is timed, and left out if every listener sits out the step.
  void prepare_and_take(Site& site, Take take, const std::function<void()>& work);
  /// Counts what is wanted of `site` as dropped, with the reason `unsupported`, and warns once
  /// for each `why`, such as "it is a meta tensor, which has no values".
  void skip(Site& site, std::string_view why, Take take) noexcept;
  /// The same, under the step with that token, for a gradient that has come after its end.
  void skip_late(Site& site, std::uint64_t step_token, Take take) noexcept;
  /// The same for a value that was to be logged.
  void skip_log(std::string_view name, std::optional<std::int64_t> step,
                std::string_view why) noexcept;
  /// Counts a tensor whose name got no Site, if it is `Router::wanted_past_limit`.
  void skip_past_limit(std::string_view name) noexcept;

  /// Stores a reducer's ready-made result wherever a due listener stores something of `site`.
  void take_summary(Site& site, const SummaryArray& summary, std::uint32_t call) noexcept;
  /// The same under the name of `site`, whatever the listeners are.
  void log_summary(Site& site, const SummaryArray& summary, std::uint32_t call) noexcept;

  /// The parameter whose gradient `site` is, from which `selective_grad` makes its mask. Without it
  /// the gradient is stored whole.
  void give_weights(Site& site, const TensorView& weights) noexcept;
  /// Stores the reductions that provisional takes held back. A step's end does so too.
  void flush_pending() noexcept;
  /// Gives `site`'s later records these attributes, a JSON object.
  void set_attributes(Site& site, std::string_view json) noexcept;

 private:
  struct DeviceWork;

  /// Nothing if the listeners need the values on the host.
  std::optional<DeviceWork> plan_on_device(const DeviceItem& item, const Moment& moment, Take take);
  void give_up_on_device(const DeviceItem& item, const Moment& moment, Take take, bool in_graph);
  /// Whether replays of the graph that is being captured will see to it.
  bool add_to_graph(const DeviceItem& item, Take take);
  void warn_of_graph(std::string_view name) noexcept;
  Outcome take_source(Site& site, const Source& source, const Moment& moment, Take take) noexcept;
  Outcome serve_listeners(Site& site, const Source& source, const Moment& moment,
                          Take take) noexcept;
  void skip_at(Site& site, const Moment& moment, std::string_view why, Take take) noexcept;
  void warn_of_skip(std::string_view name, std::string_view why) noexcept;
  Outcome refuse(Site& site, Outcome refusal, Take take) noexcept;
  /// For a name that got no Site. Unless the name is at fault, its record counts as dropped.
  Outcome drop_unnamed(Outcome refusal, bool due) noexcept;
  /// Checks a call of `log`, and has `store` do the rest.
  Outcome log_with(std::string_view name, std::optional<std::int64_t> step,
                   const std::function<Outcome(Site&, const Moment&)>& store) noexcept;

  Routing& routing_;
  Attempts& attempts_;
};

}  // namespace tensortap::detail
