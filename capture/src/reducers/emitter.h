#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "gpu/device_queue.h"
#include "reducers/gradient_masks.h"
#include "reducers/norm_totals.h"
#include "routing/logged_calls.h"
#include "routing/planner.h"
#include "routing/step_stack.h"
#include "tensortap/capture/taker.h"
#include "transport/sender.h"

namespace tensortap::detail {

/// A tensor's values, however they are arranged.
struct Source {
  std::span<const std::int64_t> shape;
  TensorView values;
  const TensorView* indices = nullptr;  ///< of a sparse tensor
  DeviceTensor* device = nullptr;  ///< if the values are there, and `values.data` is not to be read
};

/// What a built-in listener needs of a tensor, and what it stores.
std::uint8_t want_of(ListenerType type) noexcept;
Kind kind_of(ListenerType type) noexcept;

/// Makes the records that the built-in listeners ask for. Any thread may call it.
class Emitter {
 public:
  Emitter(Sender& sender, Planner& planner, DeviceQueue& devices)
      : sender_(sender), planner_(planner), devices_(devices) {}

  Outcome take(Site& site, const Source& source, const Moment& moment, Take take);
  /// Counts the records that `take` would have made as dropped.
  void give_up(Site& site, const Moment& moment, Take take, wire::Reason reason);
  /// Stores `value` whole.
  Outcome log(Site& site, const Source& value, const Moment& moment);

  [[nodiscard]] bool needs_weights(const Site& site, const Route& route);
  void give_weights(const Site& site, const Route& route, const TensorView& weights);

  /// Sends the reductions that provisional takes held back.
  void settle();
  /// Also sends the totals of norms.
  void end_step(const Moment& moment);

 private:
  /// What is left of a tensor once it is reduced.
  struct Reduction {
    Site* site = nullptr;
    Moment moment;
    Take take;
    DType dtype = DType::float32;
    std::vector<std::int64_t> shape;
    std::optional<Stats> stats;
    Late late;  ///< in place of `stats`
    std::vector<std::byte> histogram;
  };

  static wire::Label label_for(const Site& site, const Moment& moment, Take take, Kind kind,
                               Series series, DType dtype) noexcept;

  Outcome send_whole(Site& site, Site& target, const Source& source, const Moment& moment,
                     Take take, Encoding encoding, Series series = Series::tensors) noexcept;
  /// Nothing if the gradient is to be stored whole after all.
  std::optional<Outcome> send_masked(Site& site, Site& target, const Route& route,
                                     const Source& source, const Moment& moment, Take take);
  /// Returns the id of the attributes that point to it, or 0.
  std::uint32_t send_mask(const Site& site, Site& target, const Mask& mask,
                          std::span<const std::int64_t> shape, const Moment& moment);
  Outcome send_reduction(const Reduction& reduction);
  Outcome send_number(Site& site, double number, const Moment& moment, Take take) noexcept;
  Outcome send_late_norm(Site& site, std::vector<Late> parts, long double squares,
                         const Moment& moment, Take take) noexcept;
  Outcome send_late_stats(Site& target, const Reduction& reduction);
  void hold(Reduction& reduction);

  Sender& sender_;
  Planner& planner_;
  DeviceQueue& devices_;
  NormTotals norm_totals_;
  GradientMasks masks_;

  std::mutex mutex_;
  // Only the first `held_count_` are in use. The rest keep their buffers for the next step.
  std::vector<Reduction> held_;
  std::size_t held_count_ = 0;
  std::vector<std::size_t> held_place_;  ///< by the site's number; may be stale
  LoggedCalls logged_calls_;
};

}  // namespace tensortap::detail
