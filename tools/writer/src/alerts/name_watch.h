#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>

#include "tensortap/core/tensor_role.h"
#include "tensortap/storage/attempt_writer.h"

namespace tensortap::writer {

/// The types of alert, in the order of `trouble_names`.
enum Trouble : std::uint8_t {
  nonfinite,
  spike,
  exploding_gradient,
  vanishing_gradient,
  dead_units,
  near_limit,
};
inline constexpr auto trouble_names = std::to_array<std::string_view>(
    {"nonfinite", "spike", "exploding_gradient", "vanishing_gradient", "dead_units", "near_limit"});
using Troubles = std::bitset<trouble_names.size()>;

/// How many steps apart, whichever is first.
constexpr std::uint64_t distance(std::int64_t a, std::int64_t b) noexcept {
  return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
}

/// The recent top of a curve. It forgets slowly, and rises slower than a divergence does.
class Peak {
 public:
  [[nodiscard]] double value() const noexcept { return value_; }
  void follow(double level) noexcept;
  void jump_to(double level) noexcept { value_ = std::max(value_, level); }

 private:
  double value_ = 0;
};

/// What the rules need besides a name's own history.
struct Yardsticks {
  double spike_factor = 0;
  double largest_gradient = 0;  ///< the rms of the model's largest, lately
};

/// The rules, and what they remember of one name in one mode.
class NameWatch {
 public:
  explicit NameWatch(std::string_view name) noexcept;

  [[nodiscard]] detail::Family family() const noexcept { return family_; }

  /// What is wrong with this record, be it new or not.
  Troubles look(const detail::Piece& piece, const Stats& stats, const Yardsticks& yardsticks);
  /// One of the troubles that `look` has just given, in words.
  [[nodiscard]] std::string describe(Trouble trouble, const detail::Piece& piece,
                                     const Stats& stats, const Yardsticks& yardsticks) const;

  /// False for a trouble that goes on, or that returns too soon. The pause that it takes to be
  /// news again doubles each time, so one name cannot flood.
  bool note_if_news(Trouble trouble, std::int64_t step) noexcept;
  [[nodiscard]] bool was_ever_free_of(Trouble trouble) const { return ever_free_[trouble]; }

 private:
  bool is_nonfinite(std::string_view name, const Stats& stats) noexcept;
  bool has_jumped(const Stats& stats, double factor) noexcept;
  bool looks_dead(const detail::Piece& piece, const Stats& stats) noexcept;

  detail::Family family_;
  bool named_like_mask_;
  bool seen_ = false;
  bool always_infinite_ = false;
  bool was_active_ = false;
  std::uint8_t levels_seen_ = 0;
  std::uint8_t dead_steps_ = 0;
  std::uint8_t faint_steps_ = 0;
  std::int64_t step_ = 0;
  Peak peak_;
  double peak_before_ = 0;
  Troubles ongoing_;
  Troubles ever_free_;
  std::array<std::uint8_t, trouble_names.size()> times_raised_{};
  std::array<std::int64_t, trouble_names.size()> last_seen_{};
};

}  // namespace tensortap::writer
