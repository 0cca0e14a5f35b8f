#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "place.h"
#include "tensortap/config.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

enum class Changes : std::uint8_t { never, any_time };

/// One row of the table of settings.
struct Setting {
  std::string_view key;
  Changes changes;
  /// Checks `value`, which is not null, and puts it into `settings`. Returns it as it is kept and
  /// shown: a list if it is one that concatenates, and null if it asks for the default.
  Value (*read)(const Value& value, const Place& place, Settings& settings);
  Value (*default_value)();
};

/// In the order of params.yaml.
std::span<const Setting> all_settings();

/// Whether `setting` is `key` or lies in the group of that name.
bool is_under(const Setting& setting, std::string_view key);

}  // namespace tensortap::detail
