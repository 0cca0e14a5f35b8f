#pragma once

#include <string_view>

namespace tensortap::cli {

/// Sentences for one of the reasons in `Counts::losses` and `Gap::reason`.
struct Advice {
  std::string_view reason;
  std::string_view cause;
  std::string_view way_out;
};

/// The sentences are empty for a reason that a later release has added.
Advice advice_for(std::string_view reason) noexcept;

}  // namespace tensortap::cli
