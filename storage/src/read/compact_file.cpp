#include "read/compact_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <utility>

#include "codecs/deflate.h"
#include "format/checksum.h"
#include "format/file_io.h"

namespace tensortap::detail {

CompactFile::CompactFile(const Fd& fd, const std::filesystem::path& path, Series series,
                         Directory directory)
    : fd_(fd),
      path_(path),
      series_(series),
      directory_(std::move(directory)),
      latest_chunks_((directory_.of(Table::records).count / directory_.block_rows) + 1) {}

std::optional<std::vector<std::byte>> CompactFile::elements(Table table,
                                                            std::uint64_t chunk) const {
  const TableLayout& layout = directory_.of(table);
  if (chunk >= layout.chunks.size()) return std::nullopt;
  std::vector<std::byte> stored(layout.chunks[chunk].size);
  read_at(fd_, path_, layout.chunks[chunk].offset, stored);
  if (checksum(stored.data(), stored.size()) != layout.chunks[chunk].checksum) return std::nullopt;
  std::vector<std::byte> elements(layout.per_chunk * layout.element_size);
  if (!inflate_chunk(stored, layout.element_size, elements)) return std::nullopt;
  elements.resize(layout.count_in(chunk) * layout.element_size);
  return elements;
}

SegmentTexts CompactFile::texts() const {
  // What is damaged stays zero, and fails each text's own checksum.
  const auto fill = [&](Table table, std::span<std::byte> out) {
    const TableLayout& layout = directory_.of(table);
    for (std::uint64_t chunk = 0; chunk < layout.chunks.size(); ++chunk) {
      if (const auto bytes = elements(table, chunk)) {
        std::ranges::copy(*bytes, &out[chunk * layout.per_chunk * layout.element_size]);
      }
    }
  };
  const TableLayout& letters = directory_.of(Table::text_bytes);
  std::vector<TextRow> rows(directory_.of(Table::texts).count);
  std::string bytes(letters.count * letters.element_size, '\0');
  fill(Table::texts, std::as_writable_bytes(std::span(rows)));
  fill(Table::text_bytes, std::as_writable_bytes(std::span(bytes)));
  return {rows, std::move(bytes), rows.size()};
}

std::optional<std::vector<StoredCurve>> CompactFile::curves(
    std::optional<std::string_view> name) const {
  const TableLayout& layout = directory_.of(Table::curves);
  const std::uint64_t width = directory_.name_width;
  std::uint64_t begin = 0;
  std::uint64_t end = layout.chunks.size();
  if (name) {
    std::string padded(*name);
    padded.resize(width);
    const auto chunks = std::views::iota(std::uint32_t{0}, static_cast<std::uint32_t>(end));
    const auto starting_with_it =
        std::ranges::equal_range(chunks, std::string_view(padded), {}, [&](std::uint32_t chunk) {
          return std::string_view(directory_.first_names).substr(chunk * width, width);
        });
    begin = std::max<std::ptrdiff_t>(starting_with_it.begin() - chunks.begin(), 1) - 1;
    end = starting_with_it.end() - chunks.begin();
  }

  const std::uint64_t rows = directory_.of(Table::records).count;
  std::uint64_t unclaimed = rows;
  std::vector<StoredCurve> curves;
  for (std::uint64_t chunk = begin; chunk < end; ++chunk) {
    const auto bytes = elements(Table::curves, chunk);
    if (!bytes) return std::nullopt;
    for (std::size_t at = 0; at < bytes->size(); at += layout.element_size) {
      Stretch stretch;
      std::memcpy(writable_bytes_of(stretch).data(), &(*bytes)[at], sizeof stretch);
      const std::string_view texts(
          reinterpret_cast<const char*>(bytes->data()) + at + sizeof stretch,
          layout.element_size - sizeof stretch);
      if (std::uint64_t{stretch.first} + stretch.rows > rows || stretch.rows > unclaimed) {
        return std::nullopt;
      }
      unclaimed -= stretch.rows;
      const std::string_view own_name = texts.substr(0, stretch.name_size);
      if (own_name != name.value_or(own_name)) continue;
      const Stretch* last = curves.empty() ? nullptr : &curves.back().stretches.back();
      if (last == nullptr || last->name != stretch.name || last->mode != stretch.mode ||
          last->kind != stretch.kind) {
        curves.push_back(
            {std::string(own_name), std::string(texts.substr(width, stretch.mode_size)), {}});
      }
      curves.back().stretches.push_back(stretch);
    }
  }
  return curves;
}

bool CompactFile::append_points(RecordChunk& chunk, std::uint64_t begin, std::uint64_t end,
                                unsigned words, std::vector<Point>& points) const {
  const WordColumn* steps = chunk.word(word_at(offsetof(Row, step)));
  const WordColumn* attributes = chunk.word(word_at(offsetof(Row, attributes)));
  const WordColumn* calls = chunk.word(word_at(offsetof(Row, call)));
  if (steps == nullptr || attributes == nullptr || calls == nullptr) return false;
  const bool is_stats = series_ == Series::stats;
  const std::size_t first_body_word =
      word_at(offsetof(Row, body) + (is_stats ? 0 : offsetof(Slice, value)));
  std::vector<std::pair<std::size_t, const WordColumn*>> body;
  for (std::size_t i = 0; i < (is_stats ? word_at(sizeof(Stats)) : 1); ++i) {
    if ((words >> i & 1U) == 0) continue;
    if (body.emplace_back(i, chunk.word(first_body_word + i)).second == nullptr) return false;
  }
  static_assert(offsetof(Row, flags) == offsetof(Row, call) + 7);
  for (std::uint64_t i = begin; i < end; ++i) {
    const auto flags = static_cast<std::uint8_t>((*calls)[i] >> 56U);
    if ((flags & Row::partial) != 0) continue;
    Point& point = points.emplace_back();
    point.step = static_cast<std::int64_t>((*steps)[i]);
    point.tag = Point::tag_of(static_cast<std::uint32_t>((*calls)[i]),
                              static_cast<std::uint32_t>((*attributes)[i]), flags);
    for (const auto& [word, column] : body) point.body[word] = (*column)[i];
  }
  return true;
}

bool CompactFile::read_points(std::span<const Stretch> stretches, unsigned words, bool shared,
                              std::vector<Point>& points) {
  std::size_t rows = 0;
  for (const Stretch& stretch : stretches) rows += stretch.rows;
  points.clear();
  points.reserve(rows);
  for (const Stretch& stretch : stretches) {
    const std::uint64_t end = std::uint64_t{stretch.first} + stretch.rows;
    for (std::uint64_t place = stretch.first; place < end;) {
      const std::uint64_t number = place / records_per_chunk;
      const std::uint64_t count = std::min(end, (number + 1) * records_per_chunk) - place;
      std::optional<RecordChunk>& latest = latest_chunks_[place / directory_.block_rows];
      if (!latest || latest->number() != number) {
        latest.emplace(chunk(number, shared && count < records_per_chunk));
      }
      const std::uint64_t begin = place - latest->first_place();
      if (!append_points(*latest, begin, begin + count, words, points)) return false;
      place += count;
    }
  }
  return true;
}

std::span<const std::uint32_t> CompactFile::places_in(std::uint64_t block) {
  if (placed_block_ == block) return places_;
  placed_block_.reset();
  const std::uint64_t first = block * directory_.block_rows;
  places_.assign(std::min(directory_.block_rows, directory_.of(Table::records).count - first), 0);
  for (std::uint64_t place = 0; place < places_.size();) {
    RecordChunk records = chunk((first + place) / records_per_chunk, true);
    const WordColumn* numbers = records.word(0);
    for (std::uint64_t i = 0; i < records.size(); ++i, ++place) {
      if (numbers == nullptr || (*numbers)[i] - first >= places_.size()) return {};
      places_[(*numbers)[i] - first] = static_cast<std::uint32_t>(place);
    }
  }
  placed_block_ = block;
  return places_;
}

bool CompactFile::intact() const {
  for (std::uint64_t number = 0; number < directory_.chunk_steps.size(); ++number) {
    if (!chunk(number, false).read_stored()) return false;
  }
  for (std::size_t table = 1; table < table_count; ++table) {
    for (std::uint64_t chunk = 0; chunk < directory_.tables.at(table).chunks.size(); ++chunk) {
      if (!elements(static_cast<Table>(table), chunk)) return false;
    }
  }
  return true;
}

}  // namespace tensortap::detail
