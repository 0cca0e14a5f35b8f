#pragma once

#include <optional>
#include <string>
#include <string_view>

// Numbers, sizes and times as people type them. Each gives nothing for text that is not one.
namespace tensortap::detail {

/// In lower case, without the spaces around it.
std::string plain_word(std::string_view text);

/// "1000", "1e3", "1_000", "1,000"
std::optional<double> parse_number(std::string_view text);
/// "256MiB", "1.5 GB", "2g", or a number of bytes.
std::optional<double> parse_bytes(std::string_view text);
/// "30s", "5 ms", "1h30m", or a number of seconds.
std::optional<double> parse_nanoseconds(std::string_view text);

}  // namespace tensortap::detail
