#pragma once

#include <string_view>

namespace tensortap::detail {

/// `__call__/<module>` holds, as bytes, what `replay` needs of a call beside its tensors.
inline constexpr std::string_view call_prefix = "__call__/";

/// Under a listener's name too. Analyses pass over these, since they are no values of the model's.
constexpr bool is_call_record(std::string_view name) noexcept {
  return name.find(call_prefix) != std::string_view::npos;
}

}  // namespace tensortap::detail
