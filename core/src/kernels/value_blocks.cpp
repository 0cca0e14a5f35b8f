#include "kernels/value_blocks.h"

#include <algorithm>

#include "tensortap/core/small_float.h"
#include "tensortap/core/tensor_copy.h"

namespace tensortap::detail {
namespace {

bool is_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::float16;
}

std::int64_t elements_per_block(DType dtype) {
  if (is_float(dtype)) return ValueBlock::max_floats;
  const bool takes_two = dtype == DType::complex128 || dtype == DType::float4_e2m1fn_x2;
  return takes_two ? ValueBlock::max_doubles / 2 : ValueBlock::max_doubles;
}

}  // namespace

ValueBlocks::ValueBlocks(const TensorView& tensor) noexcept
    : elements_(tensor),
      dtype_(tensor.dtype),
      repeats_(elements_.forget_order()),
      count_(elements_.element_count()) {}

ValueBlock ValueBlocks::next() noexcept {
  const std::int64_t elements = std::min(count_ - done_, elements_per_block(dtype_));
  if (elements <= 0) return {};
  const std::size_t width = element_size(dtype_);
  const bool aligned = (reinterpret_cast<std::uintptr_t>(elements_.data()) & (width - 1)) == 0;
  const std::byte* data = gathered_.data();
  if (elements_.is_dense() && aligned) {
    data = elements_.data() + static_cast<std::size_t>(done_) * width;
  } else {
    elements_.gather(done_, elements, gathered_.data(), /*stream=*/false);
  }
  done_ += elements;

  const auto count = static_cast<std::size_t>(elements);
  if (is_float(dtype_) || dtype_ == DType::float64) return {dtype_, data, count};
  widen(dtype_, data, {widened_.data(), count});
  if (dtype_ != DType::float4_e2m1fn_x2) return {DType::float64, widened_.data(), count};
  for (std::size_t i = 0; i < count; ++i) {
    widened_[count + i] = finite_value(std::to_integer<unsigned>(data[i]) >> 4U, 2, 1, 1);
  }
  return {DType::float64, widened_.data(), 2 * count};
}

}  // namespace tensortap::detail
