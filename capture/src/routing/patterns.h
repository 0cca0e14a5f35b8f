#pragma once

#include <string_view>

#include "tensortap/settings/settings.h"

// Which names a listener's patterns take. Names that cost extra work to make, such as `update/*`,
// go only to a pattern that begins with their prefix.
namespace tensortap::detail {

bool selects(const ListenerSpec& listener, std::string_view name);

/// An AttentionListener selects no tensor: its patterns take modules' paths.
bool measures_attention_of(const ListenerSpec& listener, std::string_view module);

/// Whether it could select a name that starts with `prefix`. `by_any_pattern` is for names that
/// need no such pattern although they have such a prefix, as LibTorch's `op/<operator>`. The prefix
/// `attention/` stands for all that an AttentionListener stores.
bool may_select(const ListenerSpec& listener, std::string_view prefix,
                bool by_any_pattern) noexcept;

}  // namespace tensortap::detail
