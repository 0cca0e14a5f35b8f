#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tensortap/protocol/journal_reader.h"
#include "tensortap/ringbuffer/ring_consumer.h"
#include "tensortap/storage/attempt_writer.h"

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
