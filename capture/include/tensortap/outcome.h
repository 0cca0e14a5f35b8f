#pragma once

#include <cstdint>
#include <string_view>

namespace tensortap {

/// What became of one call that records. Recording never throws.
enum class Outcome : std::uint8_t {
  recorded,  ///< in the ring, from where it is stored even if this process dies; a GPU's
             ///< record, once it has arrived there
  skipped,   ///< nothing was due, capture is off, or this is a forked child
  dropped,   ///< lost, and counted with its reason in the run's status
  // Refusals, which leave the run as it was:
  empty_name,
  reserved_name,
  name_too_long,
  name_not_utf8,
  too_many_names,  ///< for a hook; `log` and `record` count such a name's records as dropped
  too_many_dimensions,
  invalid_tensor,
  no_step,
  closed,
};

constexpr bool is_refusal(Outcome outcome) noexcept { return outcome > Outcome::dropped; }

/// A sentence that gives a refusal's cause and the way out.
std::string_view describe(Outcome outcome) noexcept;

}  // namespace tensortap
