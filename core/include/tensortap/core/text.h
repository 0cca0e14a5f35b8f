#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Text for people to read.
namespace tensortap::detail {

bool is_utf8(std::string_view text) noexcept;

/// `text` with control characters (C0, DEL, C1, bidirectional overrides) and invalid UTF-8
/// written as backslash escapes, so that it is one line and safe for a terminal.
std::string printable(std::string_view text);

/// How many columns of a terminal `printable` text takes.
std::size_t display_width(std::string_view text) noexcept;

/// Up to `most` of `candidates` that resemble `text`, nearest first.
std::vector<std::string> nearest(std::string_view text, std::span<const std::string> candidates,
                                 std::size_t most);

std::string format_size(std::uint64_t bytes);                    ///< "62 MiB", "1.5 GiB"
std::string format_duration(std::chrono::nanoseconds duration);  ///< "30s", "5ms"
std::string format_shape(std::span<const std::int64_t> shape);   ///< "[32, 128]", "[]"
/// "1 record", "2 records".
std::string count_of(std::uint64_t count, std::string_view noun);
/// Two significant digits below 1, else two decimals.
std::string format_rate(double rate);

}  // namespace tensortap::detail
