#include "tensortap/storage/segment_texts.h"

#include <charconv>
#include <utility>

#include "format/checksum.h"

namespace tensortap::detail {
namespace {

std::optional<std::vector<std::int64_t>> parse_shape(std::string_view text) {
  if (text.size() < 2 || text.front() != '[' || text.back() != ']') return std::nullopt;
  std::vector<std::int64_t> shape;
  const char* const end = &text.back();
  for (const char* at = &text[1]; at < end;) {
    std::int64_t extent = 0;
    const auto [next, error] = std::from_chars(at, end, extent);
    if (error != std::errc{} || extent < 0 || shape.size() == max_dimensions) return std::nullopt;
    shape.push_back(extent);
    at = next + 1;
  }
  return shape;
}

}  // namespace

SegmentTexts::SegmentTexts(std::span<const TextRow> rows, std::string bytes, std::uint64_t expected)
    : bytes_(std::move(bytes)) {
  rows_.reserve(rows.size());
  // Real texts do not overlap, so this bounds the work on made-up ones, with room for bad sizes.
  std::uint64_t unhashed = 8 * bytes_.size();
  for (const TextRow& row : rows) {
    if (std::uint64_t{row.offset} + row.size > bytes_.size() || row.size > unhashed) continue;
    unhashed -= row.size;
    if (row.checksum != text_checksum(row.id, view(row))) continue;
    if (row.id < first_shape_id) {
      rows_.push_back(row);
      slots_.set(row.id, static_cast<std::uint32_t>(rows_.size()));
    } else if (auto shape = parse_shape(view(row))) {
      shapes_.push_back(std::move(*shape));
      shape_slots_.set(row.id - first_shape_id, static_cast<std::uint32_t>(shapes_.size()));
    }
  }
  intact_ = rows_.size() + shapes_.size() == expected;
}

const std::vector<std::int64_t>* SegmentTexts::shape(std::uint32_t id) const {
  const std::uint32_t slot = shape_slots_.get(id - first_shape_id);
  return slot == 0 ? nullptr : &shapes_[slot - 1];
}

bool SegmentTexts::contains(std::string_view text) const noexcept {
  return text.empty() ||
         std::ranges::any_of(rows_, [&](const TextRow& row) { return view(row) == text; });
}

std::string shape_text(std::span<const std::int64_t> shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) {
    if (text.size() > 1) text += ',';
    text += std::to_string(extent);
  }
  return text + ']';
}

}  // namespace tensortap::detail
