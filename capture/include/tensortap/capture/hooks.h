#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "tensortap/outcome.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// One tensor name, matched against the listeners once. Lives as long as its Hooks.
class Site;
class DeviceTensor;

/// What the due listeners want of a site, as bits.
enum Want : std::uint8_t {
  want_whole = 1U << 0U,
  want_stats = 1U << 1U,  ///< statistics or a norm
  want_histogram = 1U << 2U,
  want_custom = 1U << 3U,
  want_all = want_whole | want_stats | want_histogram | want_custom,
  want_weights = 1U << 4U,  ///< with `want_whole`, for a gradient: see `give_weights`
};

struct Take {
  std::uint32_t call = 0;
  std::uint8_t only = want_all;  ///< leaves out the other listeners
  /// A later take of this site in this step replaces this one, as a gradient's next partial sum
  /// does. Reductions are held back until `settle`; a whole tensor is stored and then hidden.
  bool provisional = false;
};

/// A coalesced COO tensor.
struct SparseView {
  std::span<const std::int64_t> shape;  ///< the dense one
  TensorView indices;                   ///< int64 [sparse dimensions, entries]
  TensorView values;                    ///< [entries, the other dimensions...]
};

/// The Recorder as framework hooks see it. Any thread may call any member, also after the
/// Recorder has closed or in a forked child, where nothing is wanted.
class Hooks {
 public:
  Hooks() = default;
  Hooks(const Hooks&) = delete;
  Hooks& operator=(const Hooks&) = delete;
  virtual ~Hooks() = default;

  /// Null for a name that is refused, with one warning.
  virtual Site* site(std::string_view name) noexcept = 0;

  /// The Want bits for this step; 0 outside a step. A few loads.
  [[nodiscard]] virtual std::uint8_t wanted(Site& site) noexcept = 0;
  /// Whether any listener is due in this step, or it is being surveyed.
  [[nodiscard]] virtual bool any_due() const noexcept = 0;
  /// Whether a listener that is due in this step could match a name that starts with `prefix`.
  [[nodiscard]] virtual bool may_want(std::string_view prefix) const noexcept = 0;
  /// `wanted` and `may_want` whatever the schedules say, outside a step too: what a compiled graph
  /// must contain to serve every step.
  [[nodiscard]] virtual bool selected(Site& site) noexcept = 0;
  [[nodiscard]] virtual bool may_select(std::string_view prefix) const noexcept = 0;
  /// Differs from step to step, and is 0 outside one. A gradient hook compares it with the value
  /// at its forward, so that a late backward is not filed under another step. A mode's latest step
  /// keeps its token when it is entered again.
  [[nodiscard]] virtual std::uint64_t step_token() const noexcept = 0;
  /// Changes whenever `wanted` may give other answers inside a step than before, so that hooks
  /// can keep what they worked out.
  [[nodiscard]] virtual std::uint64_t selection_token() const noexcept = 0;

  /// Counts one more call of `site` in this step, and gives its number.
  virtual std::uint32_t next_call(Site& site) noexcept = 0;

  virtual Outcome take(Site& site, const TensorView& tensor, Take take) noexcept = 0;
  virtual Outcome take(Site& site, const SparseView& tensor, Take take) noexcept = 0;
  /// Serves the listeners without waiting for the device. False, with nothing done, if they need
  /// the values on the host now.
  virtual bool take_on_device(Site& site, DeviceTensor& tensor, Take take) noexcept = 0;
  /// Likewise for `Recorder::log`, which gives no outcome then.
  virtual std::optional<Outcome> log_on_device(std::string_view name, DeviceTensor& value,
                                               std::optional<std::int64_t> step) noexcept = 0;
  /// Runs `work`, which makes a tensor readable at some cost and then takes it. Under
  /// `capture.max_overhead` that is timed, and left out if every listener sits out the step.
  virtual void prepare_and_take(Site& site, Take take, const std::function<void()>& work) = 0;
  /// Counts what is wanted of `site` as dropped, with the reason `unsupported`, and warns once
  /// for each `why`, such as "it is a meta tensor, which has no values".
  virtual void skip(Site& site, std::string_view why, Take take) noexcept = 0;
  /// The parameter whose gradient `site` is, from which `selective_grad` makes its mask. Without it
  /// the gradient is stored whole.
  virtual void give_weights(Site& site, const TensorView& weights) noexcept = 0;
  /// Stores the reductions that provisional takes held back. A step's end does so too.
  virtual void settle() noexcept = 0;

  /// Gives `site`'s later records these attributes, a JSON object.
  virtual void set_attributes(Site& site, std::string_view json) noexcept = 0;

  /// True during the first step, when hooks `announce` every name that they could capture,
  /// wanted or not. `take` announces by itself.
  [[nodiscard]] virtual bool surveying() const noexcept = 0;
  virtual void announce(Site& site, std::string_view dtype,
                        std::span<const std::int64_t> shape) noexcept = 0;

  /// `action` runs just before each step ends, while it can still take tensors, until `close`.
  virtual void at_step_end(std::function<void()> action) = 0;
  /// `action` runs once, at `close`.
  virtual void at_close(std::function<void()> action) = 0;

  /// Hooks no longer follow the settings, since that would compile the model again. The answers to
  /// `tensortap set` and `peek` then say so.
  virtual void note_compiled() noexcept = 0;

  /// Warns, unless a warning with this `key` was given before.
  virtual void warn_once(std::string_view key, std::string_view message) noexcept = 0;

  /// What `Recorder::step` and its Scope do. `end_step` ends the innermost step.
  virtual void begin_step(std::int64_t step, std::string_view mode) noexcept = 0;
  virtual void end_step() noexcept = 0;
  /// For an exception that is leaving the innermost step: keeps the window, if there is one.
  virtual void note_exception(std::string_view description) noexcept = 0;
  /// Closes the Recorder; with a `crash_cause`, the run's state becomes `crashed`.
  virtual void close(std::string_view crash_cause) noexcept = 0;
};

}  // namespace tensortap::detail
