#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tensortap/core/text.h"

// Phrases that the analyses' sentences share.
namespace tensortap::detail {

/// "step 7", "steps 7 to 9".
std::string steps_text(std::int64_t first, std::int64_t last);
/// "a, b and 3 more".
std::string some_of(std::span<const std::string> items, std::size_t most);
/// "rank 1", "ranks 1, 3".
std::string ranks_text(std::span<const int> ranks);
/// "the model" for `__root__`.
std::string_view spoken(std::string_view module);

}  // namespace tensortap::detail
