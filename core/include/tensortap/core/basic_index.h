#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// Part of a tensor, in its memory.
struct IndexedView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t offset = 0;  ///< of `data` in the tensor, in elements
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};
  std::vector<std::int64_t>
      sources{};  ///< the tensor's dimension that each is, or -1 for a new one

  [[nodiscard]] TensorView view() const noexcept { return {data, dtype, shape, strides}; }
};

/// What NumPy takes between square brackets without copying: ":, -1" or "..., 0:8:2".
class BasicIndex {
 public:
  /// Empty text takes everything. Throws BadValueError, with a clause that says what is wrong.
  explicit BasicIndex(std::string_view text = "");

  [[nodiscard]] bool empty() const noexcept { return items_.empty(); }
  /// Throws BadValueError, with a clause about "it", where NumPy would raise IndexError.
  /// `tensor` need not have data.
  [[nodiscard]] IndexedView apply(const TensorView& tensor) const;

  bool operator==(const BasicIndex&) const = default;

 private:
  struct Item {
    enum class Form : std::uint8_t { number, range, ellipsis, new_axis };

    Form form;
    std::optional<std::int64_t> start{};
    std::optional<std::int64_t> stop{};
    std::int64_t step = 1;

    bool operator==(const Item&) const = default;
  };

  static Item parse_item(std::string_view text);

  std::vector<Item> items_;
};

}  // namespace tensortap::detail
