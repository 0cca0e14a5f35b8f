#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "gpu/device_queue.h"
#include "reducers/call_masks.h"
#include "reducers/norm_totals.h"
#include "reducers/shard_places.h"
#include "reducers/source.h"
#include "routing/planner.h"
#include "selective_grad/gradient_masks.h"
#include "steps/logged_calls.h"
#include "steps/step_stack.h"
#include "tensortap/capture/taker.h"
#include "transport/sender.h"

namespace tensortap::detail {

inline Want want_of(const Output& output) noexcept {
  return output.is_reduced() ? want_reduced : want_whole;
}

/// Makes the records that the built-in listeners ask for. Any thread may call it.
class Emitter {
 public:
  Emitter(Sender& sender, Planner& planner, DeviceQueue& devices, Warnings& warnings)
      : sender_(sender), planner_(planner), devices_(devices), warnings_(warnings) {}

  Outcome take(Site& site, const Source& source, const Moment& moment, Take take);
  /// Counts the records that `take` would have made as dropped.
  void give_up(Site& site, const Moment& moment, Take take, wire::Reason reason);
  /// Stores `value` whole.
  Outcome log(Site& site, const Source& value, const Moment& moment);
  /// Stores a ready-made result under `target`, with the attributes of `site`.
  Outcome send_summary(const Site& site, Site& target, const SummaryArray& summary,
                       const Moment& moment, Take take);

  [[nodiscard]] const ShardPlace* place_of(const Site& site) { return places_.find(site); }
  [[nodiscard]] CallMasks& call_masks() noexcept { return call_masks_; }
  [[nodiscard]] bool needs_weights(const Site& site, const Route& route);
  void give_weights(const Site& site, const Route& route, const TensorView& weights);

  /// Sends the results that provisional takes held back.
  void flush_pending();
  /// Also sends the totals of norms.
  void end_step(const Moment& moment);

 private:
  /// One call of `take`.
  struct Offer {
    Site& site;
    const Route& route;
    const Moment& moment;
    Take take;
  };

  /// What a reducer has made of a tensor.
  struct Result {
    DType dtype = DType::float32;
    std::vector<std::int64_t> shape;
    std::vector<std::byte> payload;
    Late late;  ///< in place of `payload`, from a device
    bool made = false;
  };

  struct HeldResult {
    Site* site = nullptr;
    const Output* output = nullptr;
    Moment moment;
    Take take;
    Result result;
  };

  struct Workspace;

  static wire::Label label_for(const Site& site, const Moment& moment, Take take, Kind kind,
                               Series series, DType dtype) noexcept;
  /// One drop makes the whole take `dropped`.
  static Outcome join(Outcome so_far, Outcome next) noexcept {
    return so_far == Outcome::dropped || next == Outcome::skipped ? so_far : next;
  }
  static bool is_wanted(const Output& output, const Moment& moment, Take take) noexcept {
    return (output.listeners & moment.due) != 0 && (want_of(output) & take.only) != 0;
  }

  Outcome take_part(const Offer& offer, std::size_t excerpt, const Source& source);
  Outcome take_values(const Offer& offer, std::size_t excerpt, const Source& source);
  Outcome lose(const Output& output, const Moment& moment, wire::Reason reason) noexcept;
  /// Once for each `listeners`. `why` is a clause about the tensor.
  void warn_of_misfit(const Offer& offer, ListenerSet listeners, std::string_view why);
  /// Counts the loss, and warns, if `output` must give way to a rival.
  bool gives_way(const Offer& offer, const Output& output);

  Outcome keep_whole(const Offer& offer, const Output& output, const Source& source);
  Outcome send_whole(Site& site, Site& target, const Source& source, const Moment& moment,
                     Take take, Encoding encoding, Series series = Series::tensors) noexcept;
  /// Nothing if the gradient is to be stored whole after all.
  std::optional<Outcome> send_masked(Site& site, Site& target, const Route& route,
                                     const Source& source, const Moment& moment, Take take);
  /// Returns the id of the attributes that point to it, or 0.
  std::uint32_t send_mask(const Site& site, Site& target, const Mask& mask,
                          std::span<const std::int64_t> shape, const Moment& moment);

  Outcome keep_reduced(const Offer& offer, std::size_t excerpt, const Source& source);
  void run_reducers(const Offer& offer, std::size_t excerpt, const Source& source, Workspace& work);
  Outcome send_result(const Site& site, Site& target, Kind kind, const Result& result,
                      const Moment& moment, Take take);
  Outcome send_output(Site& site, const Output& output, const Result& result, const Moment& moment,
                      Take take);
  Outcome send_norm(Site& site, std::vector<Late> late_parts, long double squares,
                    const Moment& moment, Take take);
  void hold(const Offer& offer, const Output& output, const Result& result);

  Sender& sender_;
  Planner& planner_;
  DeviceQueue& devices_;
  Warnings& warnings_;
  NormTotals norm_totals_;
  GradientMasks masks_;
  CallMasks call_masks_;
  ShardPlaces places_{sender_.journal()};

  std::mutex mutex_;
  // Only the first `held_count_` are in use. The rest keep their buffers for the next step.
  std::vector<HeldResult> held_;
  std::size_t held_count_ = 0;
  LoggedCalls logged_calls_;
  /// By the site's number and the output's place in its Route; may be stale.
  std::vector<std::vector<std::size_t>> held_places_;
};

}  // namespace tensortap::detail
