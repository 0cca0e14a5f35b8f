#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/storage/id_map.h"
#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {

/// Text with a small number that stands for it throughout one attempt. Number 0 is empty text.
struct Text {
  std::uint32_t id = 0;
  std::string_view text{};
};

/// The names, modes, attributes and shapes that one segment's rows refer to.
class SegmentTexts {
 public:
  /// Keeps the `rows` that pass their checksum, of `expected` that were committed.
  SegmentTexts(std::span<const TextRow> rows, std::string bytes, std::uint64_t expected);

  /// Nothing if it is damaged.
  [[nodiscard]] std::optional<std::string_view> text(std::uint32_t id) const noexcept {
    if (id == 0) return std::string_view{};
    const std::uint32_t slot = slots_.get(id);
    if (slot == 0) return std::nullopt;
    return view(rows_[slot - 1]);
  }
  /// Null if it is damaged. Valid as long as this object.
  [[nodiscard]] const std::vector<std::int64_t>* shape(std::uint32_t id) const;

  [[nodiscard]] bool contains(std::string_view text) const noexcept;
  [[nodiscard]] bool intact() const noexcept { return intact_; }

 private:
  [[nodiscard]] std::string_view view(const TextRow& row) const noexcept {
    return {bytes_.data() + row.offset, row.size};
  }

  std::string bytes_;
  std::vector<TextRow> rows_;
  IdMap slots_;        // 1 + the place in rows_
  IdMap shape_slots_;  // 1 + the place in shapes_, by id - first_shape_id
  std::vector<std::vector<std::int64_t>> shapes_;
  bool intact_ = true;
};

/// "[32,128]"
std::string shape_text(std::span<const std::int64_t> shape);

}  // namespace tensortap::detail
