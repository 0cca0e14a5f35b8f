#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensortap/core/tensor_role.h"
#include "tensortap/dtype.h"
#include "tensortap/kind.h"
#include "tensortap/stats.h"
#include "tensortap/summary_array.h"

// Which infinities are meant, and which are a failure.
namespace tensortap::detail {

/// A GradScaler that was not attached shows only as float16 gradients that overflow and do no
/// harm. From its default scale of 2^16, it needs fewer steps than this to settle.
inline constexpr int longest_unseen_overflow = 20;

enum class Finiteness : std::uint8_t {
  finite,
  mask,        ///< infinities that the name declares
  additive,    ///< only 0 and -inf: a mask, unless the name has had other values
  maybe_mask,  ///< meant if the name has always had them, as masked attention scores do
  broken,
};

Finiteness finiteness_of(std::string_view name, Family family, const Stats& stats) noexcept;

/// What one name's records so far say about its infinities.
class MaskHistory {
 public:
  /// Takes them in their order.
  void note(const Stats& stats) noexcept;
  [[nodiscard]] bool excuses(Finiteness finiteness) const noexcept;

 private:
  bool seen_ = false;
  bool began_infinite_ = false;
  bool had_values_ = false;
};

/// Whether its name says that it is a mask, or what a softmax takes.
bool is_named_like_mask(std::string_view name, Family family) noexcept;

/// The largest finite value of the types in which training overflows. The 8-bit floats have none
/// here, since they are scaled to fill their range.
std::optional<double> overflow_limit(DType dtype) noexcept;

/// What any reducer's result is judged by. For statistics along an axis, these are the tensor's
/// own. A fingerprint gives the rms, and counts every non-finite value as -inf. For the others they
/// are the statistics of the cells' first statistic.
Stats overall_stats(const SummaryArray& summary);

/// "is NaN", "has 3 NaN and 1 +inf among 512 values". `kind` is what the statistics came from.
std::string describe_nonfinite(const Stats& stats, Kind kind = Kind::stats);

}  // namespace tensortap::detail
