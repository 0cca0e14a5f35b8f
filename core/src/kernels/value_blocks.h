#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/strided.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// Adjacent, aligned values.
struct ValueBlock {
  // What fits the first-level cache, and is the most that a kernel takes at once:
  static constexpr std::size_t max_floats = 4096;  ///< of float16, bfloat16 or float32
  static constexpr std::size_t max_doubles = 2048;

  DType dtype = DType::float32;  ///< one of those four
  const void* data = nullptr;
  std::size_t count = 0;

  [[nodiscard]] ValueBlock slice(std::size_t first, std::size_t length) const noexcept {
    return {dtype, static_cast<const std::byte*>(data) + (first * element_size(dtype)), length};
  }

  /// Visits it in pieces that a kernel takes.
  template <typename Visit>
  void for_each_piece(const Visit& visit) const {
    const std::size_t most = dtype == DType::float64 ? max_doubles : max_floats;
    for (std::size_t done = 0; done < count; done += most) {
      visit(slice(done, std::min(most, count - done)));
    }
  }
};

/// The elements of a tensor that has at least one byte, in the order in which they are to be read.
struct Elements {
  static Elements in_row_major_order(const TensorView& tensor) noexcept { return {tensor, false}; }
  /// In memory order, and without the repeats of an expanded tensor.
  static Elements in_any_order(const TensorView& tensor) noexcept { return {tensor, true}; }

  Strided strided;
  DType dtype;
  std::uint64_t repeats;  ///< how often each one counts
  std::int64_t count;

 private:
  Elements(const TensorView& tensor, bool any_order) noexcept
      : strided(tensor),
        dtype(tensor.dtype),
        repeats(any_order ? strided.forget_order() : 1),
        count(strided.element_count()) {}
};

/// Hands out a range of elements as the kernels want them: in place if it can, else gathered or
/// widened.
class ValueBlocks {
 public:
  /// Blocks fit the first-level cache, unless `long_block` gives their length. Only long blocks
  /// allocate.
  ValueBlocks(const Elements& elements, std::int64_t begin, std::int64_t end,
              std::int64_t long_block = 0) noexcept;

  /// The next block, valid until the one after it. Its count is 0 at the end.
  ValueBlock next();
  /// The elements of the latest block, before they were widened.
  [[nodiscard]] const std::byte* bits() const noexcept { return bits_; }

 private:
  using Buffer = std::array<double, ValueBlock::max_doubles>;

  static double* room_for(std::size_t bytes, Buffer& near, std::vector<double>& far);

  const Elements& elements_;
  std::int64_t next_;
  std::int64_t end_;
  std::int64_t block_;
  const std::byte* bits_ = nullptr;
  std::vector<double> long_gathered_;
  std::vector<double> long_widened_;
  alignas(64) Buffer gathered_;
  alignas(64) Buffer widened_;
};

}  // namespace tensortap::detail
