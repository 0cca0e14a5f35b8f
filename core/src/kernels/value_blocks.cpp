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

ValueBlocks::ValueBlocks(const Elements& elements, std::int64_t begin, std::int64_t end,
                         std::int64_t long_block) noexcept
    : elements_(elements),
      next_(begin),
      end_(end),
      block_(long_block != 0 ? long_block : elements_per_block(elements.dtype)) {}

double* ValueBlocks::room_for(std::size_t bytes, Buffer& near, std::vector<double>& far) {
  if (bytes <= sizeof near) return near.data();
  far.resize((bytes / sizeof(double)) + 1);
  return far.data();
}

ValueBlock ValueBlocks::next() {
  const std::int64_t length = std::min(end_ - next_, block_);
  if (length <= 0) return {};
  const auto count = static_cast<std::size_t>(length);
  const Strided& strided = elements_.strided;
  const DType dtype = elements_.dtype;
  const std::size_t width = element_size(dtype);
  const bool aligned = (reinterpret_cast<std::uintptr_t>(strided.data()) & (width - 1)) == 0;
  if (strided.is_dense() && aligned) {
    bits_ = strided.data() + (static_cast<std::size_t>(next_) * width);
  } else {
    auto* room = reinterpret_cast<std::byte*>(room_for(count * width, gathered_, long_gathered_));
    strided.gather(next_, length, room, /*stream=*/false);
    bits_ = room;
  }
  next_ += length;

  if (is_float(dtype) || dtype == DType::float64) return {dtype, bits_, count};
  const std::size_t values = dtype == DType::float4_e2m1fn_x2 ? 2 * count : count;
  double* widened = room_for(values * sizeof(double), widened_, long_widened_);
  widen(dtype, bits_, {widened, count});
  for (std::size_t i = count; i < values; ++i) {
    widened[i] = finite_value(std::to_integer<unsigned>(bits_[i - count]) >> 4U, 2, 1, 1);
  }
  return {DType::float64, widened, values};
}

}  // namespace tensortap::detail
