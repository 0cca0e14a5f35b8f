#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/strided.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// Adjacent, aligned values that fit the first-level cache.
struct ValueBlock {
  static constexpr std::size_t max_floats = 4096;  ///< of float16, bfloat16 or float32
  static constexpr std::size_t max_doubles = 2048;

  DType dtype = DType::float32;  ///< one of those four
  const void* data = nullptr;
  std::size_t count = 0;
};

/// Hands out a tensor's values in memory order, as the kernels want them: in place if it can,
/// else gathered or widened.
class ValueBlocks {
 public:
  /// `tensor` has at least one byte.
  explicit ValueBlocks(const TensorView& tensor) noexcept;

  /// How often each value counts: an expanded tensor's are handed out once.
  [[nodiscard]] std::uint64_t repeats() const noexcept { return repeats_; }

  /// The next block, valid until the one after it. Its count is 0 at the end.
  ValueBlock next() noexcept;

 private:
  static constexpr std::size_t buffer_bytes = ValueBlock::max_doubles * sizeof(double);

  Strided elements_;
  DType dtype_;
  std::uint64_t repeats_;
  std::int64_t count_;
  std::int64_t done_ = 0;
  alignas(64) std::array<std::byte, buffer_bytes> gathered_;
  alignas(64) std::array<double, ValueBlock::max_doubles> widened_;
};

}  // namespace tensortap::detail
