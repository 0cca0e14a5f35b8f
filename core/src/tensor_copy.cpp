#include "tensortap/core/tensor_copy.h"

#include <cstring>

#include "kernels/stream_bytes.h"
#include "kernels/strided.h"

namespace tensortap::detail {
namespace {

/// Below this, the fence costs more than streaming saves.
constexpr std::size_t stream_from = std::size_t{16} << 10U;

bool is_row_major(const TensorView& tensor) {
  std::int64_t expected = 1;
  for (std::size_t axis = tensor.strides.size(); axis-- > 0;) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

// Out of line, so that the usual copy needs no large stack frame.
[[gnu::noinline]] void copy_strided(const TensorView& tensor, std::uint64_t offset,
                                    std::span<std::byte> out, bool stream) {
  const std::size_t width = element_size(tensor.dtype);
  if (width == 0) return;
  Strided(tensor).gather(static_cast<std::int64_t>(offset / width),
                         static_cast<std::int64_t>(out.size() / width), out.data(), stream);
}

}  // namespace

void copy_row_major(const TensorView& tensor, std::uint64_t offset,
                    std::span<std::byte> out) noexcept {
  if (out.empty()) return;
  const bool stream = out.size() >= stream_from;
  const auto* data = static_cast<const std::byte*>(tensor.data);
  if (!is_row_major(tensor)) {
    copy_strided(tensor, offset, out, stream);
  } else if (stream) {
    stream_bytes(data + offset, out.size(), out.data());
  } else {
    std::memcpy(out.data(), data + offset, out.size());
  }
  if (stream) fence_streams();
}

}  // namespace tensortap::detail
