#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "place.h"
#include "tensortap/config.h"

// Each reads one kind of value, or fails at `place`. All take text too, since a YAML file's
// scalars stay text until a setting says what they mean.
namespace tensortap::detail {

bool read_flag(const Value& value, const Place& place);
std::int64_t read_integer(const Value& value, const Place& place);
double read_number(const Value& value, const Place& place);
std::uint64_t read_size(const Value& value, const Place& place, std::uint64_t least,
                        std::uint64_t most);
std::chrono::nanoseconds read_duration(const Value& value, const Place& place);
/// The position of `value` in `words`, whatever its case.
std::size_t read_choice(const Value& value, const Place& place,
                        std::span<const std::string_view> words);
std::string read_text(const Value& value, const Place& place);
/// One text or a list of them.
std::vector<std::string> read_texts(const Value& value, const Place& place);

/// Fails unless `text` is UTF-8 that is neither empty nor longer than a tensor's name can be.
void check_text(std::string_view text, const Place& place);

/// Text that holds a bare whole number or fraction as that number, and anything else as it is.
Value with_number_type(const Value& value);

}  // namespace tensortap::detail
