#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensortap {

/// What a record holds. The numbers are stored in runs, so they never change.
enum class Kind : std::uint8_t { tensor = 0, stats = 1, histogram = 2 };

constexpr std::string_view to_string(Kind kind) noexcept {
  switch (kind) {
    case Kind::tensor:
      return "tensor";
    case Kind::stats:
      return "stats";
    case Kind::histogram:
      return "histogram";
  }
  return "unknown";
}

namespace detail {

constexpr std::optional<Kind> parse_kind(std::string_view name) noexcept {
  for (const Kind kind : {Kind::tensor, Kind::stats, Kind::histogram}) {
    if (name == to_string(kind)) return kind;
  }
  return std::nullopt;
}

}  // namespace detail
}  // namespace tensortap
