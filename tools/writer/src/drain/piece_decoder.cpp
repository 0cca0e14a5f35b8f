#include "drain/piece_decoder.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "tensortap/protocol/wire.h"
#include "tensortap/stats.h"

namespace tensortap::writer {
namespace {

using namespace detail;

bool has_known_enums(const wire::Label& label) noexcept {
  return holds_kind(label.series, label.kind) && label.layout <= Layout::masked &&
         label.encoding <= Encoding::mx8_e4m3 && element_size(label.dtype) != 0;
}

bool sizes_agree(const Piece& piece) noexcept {
  auto dense_size = static_cast<std::int64_t>(element_size(piece.dtype));
  for (const std::int64_t extent : piece.shape) {
    if (extent < 0 || __builtin_mul_overflow(dense_size, extent, &dense_size)) return false;
  }
  if (piece.offset % wire::fragment_grain != 0 || piece.offset > piece.total_size ||
      piece.bytes.size() > piece.total_size - piece.offset) {
    return false;
  }
  if (piece.kind == Kind::stats) {
    return piece.total_size == sizeof(Stats) && piece.bytes.size() == sizeof(Stats);
  }
  return piece.kind != Kind::tensor || piece.layout != Layout::dense ||
         piece.total_size == static_cast<std::uint64_t>(dense_size);
}

}  // namespace

bool PieceDecoder::look_up(std::uint32_t id, Text& text) {
  const auto found = journal_.text(id);
  if (found) text = {.id = id, .text = *found};
  return found.has_value();
}

const Piece* PieceDecoder::decode(const ring::Entry& entry) {
  const auto label = std::bit_cast<wire::Label>(entry.label);
  const bool fragment = (label.flags & wire::flag_fragment) != 0;
  const bool window = label.series == Series::window;
  const std::size_t prefix = std::size_t{8} * label.prefix_words;
  if (!has_known_enums(label) || label.dimensions > max_dimensions ||
      label.prefix_words < label.dimensions + (fragment ? 2 : 0) + (window ? 1 : 0) ||
      prefix > entry.payload.size() || label.name == 0 || label.mode == 0 ||
      !look_up(label.name, piece_.name) || !look_up(label.mode, piece_.mode) ||
      !look_up(label.attributes, piece_.attributes)) {
    return nullptr;
  }
  const auto word = [&](std::size_t index) {
    std::uint64_t value = 0;
    std::memcpy(&value, entry.payload.data() + (8 * index), 8);
    return value;
  };
  for (std::size_t axis = 0; axis < label.dimensions; ++axis) {
    shape_[axis] = static_cast<std::int64_t>(word(axis));
  }
  piece_.kind = label.kind;
  piece_.series = label.series;
  piece_.dtype = label.dtype;
  piece_.shape = std::span(shape_).first(label.dimensions);
  piece_.layout = label.layout;
  piece_.encoding = label.encoding;
  piece_.replaces = (label.flags & wire::flag_replaces) != 0;
  piece_.step = label.step;
  piece_.call = label.call;
  piece_.seq = label.seq;
  piece_.ns_since_epoch = label.ns_since_epoch;
  piece_.bytes = entry.payload.subspan(prefix);
  piece_.offset = fragment ? word(label.dimensions) : 0;
  piece_.total_size = fragment ? word(label.dimensions + 1U) : piece_.bytes.size();
  piece_.window_floor = window ? std::min(word(label.prefix_words - 1U), label.seq) : 0;
  return sizes_agree(piece_) ? &piece_ : nullptr;
}

}  // namespace tensortap::writer
