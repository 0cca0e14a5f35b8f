#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tensortap/core/file.h"
#include "tensortap/storage/attempt_writer.h"
#include "tensortap/storage/id_map.h"
#include "tensortap/storage/segment_format.h"
#include "tensortap/storage/segment_texts.h"

namespace tensortap::detail {

/// Gives a segment each text and shape that its rows use, once.
class TextWriter {
 public:
  /// Adds what the piece needs, and returns the id of its shape. 0, with nothing added, if that
  /// would not fit in `capacity`.
  std::uint32_t add(const Piece& piece, const Extents& capacity, Extents& used);
  /// The same for a checked row of another segment.
  std::uint32_t add(const SegmentTexts& texts, const Row& row, const Extents& capacity,
                    Extents& used);
  void flush(const Fd& fd, const std::filesystem::path& path, const Offsets& offsets,
             const Extents& used);

  // What has been added since the last flush.
  [[nodiscard]] std::span<const TextRow> pending_rows() const noexcept { return pending_rows_; }
  [[nodiscard]] const std::string& pending_bytes() const noexcept { return pending_bytes_; }

  /// The most that one piece can add.
  static Extents most_for(const Piece& piece) noexcept;

 private:
  [[nodiscard]] bool has(const Text& text) const noexcept {
    return text.id == 0 || present_.get(text.id) != 0;
  }
  void put(std::uint32_t id, std::string_view text, Extents& used);

  IdMap present_;
  IdMap latest_shape_;  // by name: 1 + a place in shapes_
  std::vector<std::vector<std::int64_t>> shapes_;
  std::map<std::string, std::uint32_t> shape_places_;
  std::vector<TextRow> pending_rows_;
  std::string pending_bytes_;
};

}  // namespace tensortap::detail
