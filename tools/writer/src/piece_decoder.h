#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tensortap/detail/attempt_writer.h"
#include "tensortap/detail/journal_reader.h"
#include "tensortap/detail/ring_consumer.h"

namespace tensortap::writer {

/// Turns committed ring entries into what the store takes. A trainer with a memory bug can write
/// anything there, so every field is checked.
class PieceDecoder {
 public:
  explicit PieceDecoder(detail::JournalReader& journal) : journal_(journal) {}

  /// Null for an entry that makes no sense. Valid until the next call.
  const detail::Piece* decode(const detail::ring::Entry& entry);

 private:
  bool look_up(std::uint32_t id, detail::Text& text);

  detail::JournalReader& journal_;
  std::array<std::int64_t, detail::max_dimensions> shape_{};
  detail::Piece piece_;
};

}  // namespace tensortap::writer
