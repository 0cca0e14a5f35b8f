#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap::detail {

/// One tensor name, matched against the listeners once. Lives as long as its Engine.
class Site;
class Attempts;
struct Routing;

/// What the due listeners want of a site, as bits.
enum Want : std::uint8_t {
  want_whole = 1U << 0U,
  want_reduced = 1U << 1U,  ///< what any reducer makes of it
  want_mask = 1U << 2U,  ///< it is a listener's `mask`, so offer it before the call's other inputs
  want_custom = 1U << 3U,
  want_all = want_whole | want_reduced | want_mask | want_custom,
  want_weights = 1U << 4U,  ///< with `want_whole`, for a gradient: see `Taker::give_weights`
};

/// Tells hooks what is wanted, and when. Any thread may call any member, also after the Recorder
/// has closed or in a forked child, where nothing is wanted.
class Router {
 public:
  Router(Routing& routing, Attempts& attempts) noexcept : routing_(routing), attempts_(attempts) {}

  /// Null for a name that is refused, with one warning, and for one past the limit on names.
  Site* site(std::string_view name) noexcept;

  /// The Want bits for this step; 0 outside a step. A few loads.
  [[nodiscard]] std::uint8_t wanted(Site& site) noexcept;
  /// For a name that got no Site: whether it is sound, and a due listener selects it.
  [[nodiscard]] bool wanted_past_limit(std::string_view name) const noexcept;
  /// Whether any listener is due in this step, or it is a discovery step.
  [[nodiscard]] bool any_due() const noexcept;
  /// Whether a listener that is due in this step could match a name that starts with `prefix`.
  /// `by_any_pattern` is for LibTorch's `op/<operator>`, which `*` takes too.
  [[nodiscard]] bool prefix_is_due(std::string_view prefix,
                                   bool by_any_pattern = false) const noexcept;
  /// `wanted` and `prefix_is_due` whatever the schedules say, outside a step too: what a compiled
  /// graph must contain to serve every step.
  [[nodiscard]] bool selected(Site& site) noexcept;
  [[nodiscard]] bool prefix_is_selected(std::string_view prefix) const noexcept;
  /// The names that listeners have as their `mask`.
  [[nodiscard]] std::vector<std::string> mask_names() const;

  /// Differs from step to step, and is 0 outside one. A gradient hook compares it with the value
  /// at its forward, so that a late backward is not filed under another step. A mode's latest step
  /// keeps its token when it is entered again.
  [[nodiscard]] std::uint64_t step_token() const noexcept;
  /// Changes whenever `wanted` may give other answers inside a step than before, so that hooks
  /// can keep what they worked out.
  [[nodiscard]] std::uint64_t selection_token() const noexcept;
  /// A module's call begins, without the masks that its last one had among its inputs. `inputs` is
  /// its `input/<module>`.
  void begin_call(const Site& inputs) noexcept;
  /// Counts one more call of `site` in this step, and gives its number.
  std::uint32_t next_call(Site& site) noexcept;

  /// True during each mode's first step, when hooks `announce` every name that they could capture,
  /// wanted or not. `Taker::take` announces by itself.
  [[nodiscard]] bool is_discovery_step() const noexcept;
  void announce(Site& site, std::string_view dtype, std::span<const std::int64_t> shape) noexcept;

  /// Hooks no longer follow the settings, since that would compile the model again. The answers to
  /// `tensortap set` and `peek` then say so.
  void note_compiled() noexcept;

 private:
  Routing& routing_;
  Attempts& attempts_;
};

}  // namespace tensortap::detail
