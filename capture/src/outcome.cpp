#include "tensortap/outcome.h"

#include "tensortap/core/payload.h"

namespace tensortap {

std::string_view describe(Outcome outcome) noexcept {
  static_assert(detail::max_name_bytes == 4096 && detail::max_names == 1'000'000 &&
                    detail::max_dimensions == 64,
                "the sentences below state these limits");
  switch (outcome) {
    case Outcome::recorded:
      return "it was recorded";
    case Outcome::skipped:
      return "nothing was due";
    case Outcome::dropped:
      return "it was dropped, and the run's status says why";
    case Outcome::empty_name:
      return "the name is empty; give one, such as 'loss'";
    case Outcome::reserved_name:
      return "the name '__metadata__' is reserved; choose another";
    case Outcome::name_too_long:
      return "the name is longer than the limit of 4096 bytes; shorten it";
    case Outcome::name_not_utf8:
      return "the name is not valid UTF-8; encode it so";
    case Outcome::too_many_names:
      return "a Recorder takes at most 1,000,000 names; keep steps and counters out of names";
    case Outcome::too_many_dimensions:
      return "the tensor has more than the limit of 64 dimensions; reshape it";
    case Outcome::invalid_tensor:
      return "the tensor has no data, an unknown dtype, an impossible shape, or strides that do "
             "not match it";
    case Outcome::no_step:
      return "no step is in progress; call it inside a step, or give log a step";
    case Outcome::closed:
      return "the Recorder is closed; open another";
  }
  return "unknown";
}

}  // namespace tensortap
