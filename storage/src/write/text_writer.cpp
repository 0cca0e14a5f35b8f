#include "write/text_writer.h"

#include "format/checksum.h"
#include "format/file_io.h"

namespace tensortap::detail {

std::uint32_t TextWriter::add(const Piece& piece, const Extents& capacity, Extents& used) {
  const std::uint32_t latest = latest_shape_.get(piece.name.id);
  if (latest != 0 && has(piece.mode) && has(piece.attributes) &&
      std::ranges::equal(shapes_[latest - 1], piece.shape)) {
    return first_shape_id + latest - 1;
  }

  const std::array texts{piece.name, piece.mode, piece.attributes};
  const std::string shape = shape_text(piece.shape);
  auto known = shape_places_.find(shape);
  Extents after = used;
  const auto count = [&](std::string_view text) {
    ++after.texts;
    after.text_bytes += text.size();
  };
  for (const Text& text : texts) {
    const bool is_first = &*std::ranges::find(texts, text.id, &Text::id) == &text;
    if (is_first && !has(text)) count(text.text);
  }
  if (known == shape_places_.end()) count(shape);
  if (!after.within(capacity)) return 0;

  for (const Text& text : texts) {
    if (has(text)) continue;
    put(text.id, text.text, used);
    present_.set(text.id, 1);
  }
  if (known == shape_places_.end()) {
    known = shape_places_.emplace(shape, static_cast<std::uint32_t>(shapes_.size())).first;
    shapes_.emplace_back(piece.shape.begin(), piece.shape.end());
    put(first_shape_id + known->second, shape, used);
  }
  latest_shape_.set(piece.name.id, known->second + 1);
  return first_shape_id + known->second;
}

std::uint32_t TextWriter::add(const SegmentTexts& texts, const Row& row, const Extents& capacity,
                              Extents& used) {
  const auto text = [&](std::uint32_t id) { return Text{id, texts.text(id).value_or("")}; };
  return add({.name = text(row.name),
              .mode = text(row.mode),
              .attributes = text(row.attributes),
              .shape = *texts.shape(row.shape)},
             capacity, used);
}

void TextWriter::put(std::uint32_t id, std::string_view text, Extents& used) {
  pending_rows_.push_back({id, static_cast<std::uint32_t>(used.text_bytes),
                           static_cast<std::uint32_t>(text.size()), text_checksum(id, text)});
  pending_bytes_ += text;
  ++used.texts;
  used.text_bytes += text.size();
}

void TextWriter::flush(const Fd& fd, const std::filesystem::path& path, const Offsets& offsets,
                       const Extents& used) {
  write_at(fd, path, offsets.text_bytes + used.text_bytes - pending_bytes_.size(),
           std::as_bytes(std::span(pending_bytes_)));
  write_at(fd, path, offsets.texts + ((used.texts - pending_rows_.size()) * sizeof(TextRow)),
           std::as_bytes(std::span(pending_rows_)));
  pending_bytes_.clear();
  pending_rows_.clear();
}

Extents TextWriter::most_for(const Piece& piece) noexcept {
  constexpr std::size_t longest_extent = 20;
  return {.texts = 4,
          .text_bytes = piece.name.text.size() + piece.mode.text.size() +
                        piece.attributes.text.size() + 2 + (piece.shape.size() * longest_extent)};
}

}  // namespace tensortap::detail
