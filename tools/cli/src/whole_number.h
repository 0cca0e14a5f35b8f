#pragma once

#include <fmt/format.h>

#include <charconv>
#include <limits>
#include <memory>
#include <string_view>

#include "tensortap/error.h"

namespace tensortap::cli {

/// `text` as a decimal number. Throws BadValueError, which calls it `what`.
template <typename Number>
Number whole_number(std::string_view what, std::string_view text, Number least) {
  Number number{};
  const char* last = text.data() + text.size();
  const auto [end, failure] = std::from_chars(std::to_address(text.begin()), last, number);
  if (failure != std::errc() || end != last || number < least) {
    throw BadValueError(fmt::format("{} is '{}', but must be a whole number from {} to {}.", what,
                                    text, least, std::numeric_limits<Number>::max()));
  }
  return number;
}

}  // namespace tensortap::cli
