#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensortap {

/// What a record holds: a whole tensor, or the result of the reducer that is registered under this
/// number. Any byte is a Kind. The numbers are stored in runs, so they never change.
enum class Kind : std::uint8_t { tensor = 0, stats = 1, histogram = 2 };

/// "tensor" or the reducer's name; "unknown" for a reducer of a newer tensortap.
std::string_view to_string(Kind kind) noexcept;

/// Whether a record of this kind holds a SummaryArray.
constexpr bool is_summary(Kind kind) noexcept { return kind > Kind::histogram; }

namespace detail {
std::optional<Kind> parse_kind(std::string_view name) noexcept;
}

}  // namespace tensortap
