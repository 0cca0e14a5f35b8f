#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "alerts/episodes.h"
#include "alerts/measurement.h"
#include "tensortap/core/health/finiteness.h"
#include "tensortap/core/health/spike_watch.h"

namespace tensortap::writer {

/// The built-in alerts. A gradient's spike is called `exploding_gradient`.
enum Trouble : std::uint8_t { nonfinite, spike, vanishing_gradient, dead_units, near_limit };
inline constexpr std::size_t trouble_count = 5;
using Troubles = std::bitset<trouble_count>;

/// What the rules need besides a name's own history.
struct Thresholds {
  double spike_factor = 0;
  double largest_gradient = 0;  ///< the rms of the model's largest, lately
};

/// What is wrong with one record, be it new or not.
struct Symptoms {
  Troubles troubles{};
  std::optional<detail::Spike> jump{};  ///< without the trouble `spike`, only a hint
};

/// The built-in rules, and what they remember of one name in one mode. Plain data, so it can be
/// saved as bytes.
class NameWatch {
 public:
  explicit NameWatch(const detail::Piece& first) noexcept;

  [[nodiscard]] detail::Family family() const noexcept { return family_; }
  [[nodiscard]] bool is_loss() const noexcept { return spikes_ && spikes_->is_loss(); }

  Symptoms look(const Measurement& measured, const Thresholds& thresholds);

  [[nodiscard]] std::string_view type_of(Trouble trouble) const noexcept;
  [[nodiscard]] static std::string describe(Trouble trouble, const Symptoms& symptoms,
                                            const Measurement& measured,
                                            const Thresholds& thresholds);

  bool is_new_at(Trouble trouble, std::int64_t step) noexcept {
    return episodes_[trouble].is_new_at(step, trouble != spike);
  }
  [[nodiscard]] bool was_ever_free_of(Trouble trouble) const { return ever_free_[trouble]; }

 private:
  bool has_mask_fill(DType dtype, const Stats& stats, bool first) noexcept;
  bool looks_dead(const Measurement& measured) noexcept;

  std::optional<detail::SpikeWatch> spikes_;
  std::array<Episodes, trouble_count> episodes_{};
  Troubles ever_free_;
  std::int64_t step_ = 0;
  double first_fill_ = 0;
  detail::MaskHistory masks_;
  detail::Family family_;
  bool named_like_mask_;
  bool seen_ = false;
  bool was_filled_ = false;
  bool was_active_ = false;
  std::uint8_t dead_steps_ = 0;
  std::uint8_t faint_steps_ = 0;
};

}  // namespace tensortap::writer
