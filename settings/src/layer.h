#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "place.h"
#include "table.h"
#include "tensortap/config.h"

namespace tensortap::detail {

/// One checked value for one setting. Null removes it.
struct Assignment {
  enum class Reach : std::uint8_t { global, one_mode, each_mode };

  Reach reach;
  std::string mode;  ///< with `one_mode`
  const Setting* setting;
  Value value;
};

/// A mapping of settings, flattened, in the order in which it was written.
using Layer = std::vector<Assignment>;

enum class When : std::uint8_t { at_start, mid_run };

/// Reads a mapping with dotted or nested keys, or null. Throws BadValueError.
Layer read_layer(const Value& mapping, const Place& place, When when);

/// What follows `modes.` in a key.
struct ModeKey {
  std::string_view mode;
  std::string_view key;  ///< empty for all of the mode's overrides
};
/// The mode ends where the name of a setting or group begins, so it may hold dots.
ModeKey split_mode_key(std::string_view text);

/// Whether `key` names a setting or a group of them.
bool is_known(std::string_view key);
[[noreturn]] void fail_unknown(std::string_view key, const Place& place);

}  // namespace tensortap::detail
