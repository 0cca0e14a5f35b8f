#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "history/attempt_view.h"

namespace tensortap::detail {

/// The records of one name, mode and kind in one series.
struct NameTally {
  std::string name;
  std::string mode;
  Kind kind = Kind::tensor;
  std::uint64_t records = 0;  ///< hidden ones too, and damaged ones that still tell their name
  StepRange steps = StepRange::none();
  // Where the latest lies.
  std::uint64_t last_segment = 0;
  std::uint64_t last_row = 0;
};

/// Stands for the ids of a name and a mode, and a kind. No attempt has anywhere near 2^24 texts.
constexpr std::uint64_t name_key(std::uint64_t name, std::uint64_t mode, Kind kind) noexcept {
  return (name << 32U | mode << 8U) ^ static_cast<std::uint8_t>(kind);
}

/// From the name indexes, where there are some. Passes over damage. Looks no further once it has
/// met `enough_mode`.
std::vector<NameTally> tally_names(AttemptView& view, Series series, const Selection& selection,
                                   std::optional<std::string_view> enough_mode = std::nullopt);

}  // namespace tensortap::detail
