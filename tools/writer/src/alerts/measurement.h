#pragma once

#include <optional>

#include "tensortap/stats.h"
#include "tensortap/storage/attempt_writer.h"
#include "tensortap/summary_array.h"

namespace tensortap::writer {

/// What a record tells of its tensor's values.
struct Measurement {
  const detail::Piece& piece;
  Stats stats{};
  std::optional<SummaryArray> summary{};

  /// False where `stats` stand in for another reducer's result, and so tell only a size.
  [[nodiscard]] bool describes_tensor() const noexcept;
};

/// Nothing for a histogram, or for a whole tensor that is neither one number nor a small logged
/// one.
std::optional<Measurement> measure(const detail::Piece& piece);

}  // namespace tensortap::writer
