#include "kernels/strided.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/stream_bytes.h"

namespace tensortap::detail {
namespace {

using Axis = Strided::Axis;

/// Two axes of a copy. In the output, a row's elements are adjacent.
struct Plane {
  Axis rows;
  Axis columns;
  std::int64_t out_row_stride;
};

void copy_dense_rows(const Plane plane, const std::byte* in, std::byte* out, bool stream) {
  const auto size = static_cast<std::size_t>(plane.columns.extent * plane.columns.stride);
  for (std::int64_t row = 0; row < plane.rows.extent; ++row) {
    const std::byte* from = in + row * plane.rows.stride;
    std::byte* to = out + row * plane.out_row_stride;
    if (stream && size >= 4096) {
      stream_bytes(from, size, to);
    } else {
      std::memcpy(to, from, size);
    }
  }
}

/// Works in tiles, so that a transposed copy uses all of each cache line that it fetches.
template <std::int64_t Width>
void copy_elements(const Plane plane, const std::byte* in, std::byte* out) {
  constexpr std::int64_t tile_rows = 256 / Width;
  const bool transposed =
      plane.rows.extent > 1 && std::abs(plane.rows.stride) < std::abs(plane.columns.stride);
  const std::int64_t tile_columns =
      transposed ? std::max<std::int64_t>(64 / Width, 16) : plane.columns.extent;
  for (std::int64_t top = 0; top < plane.rows.extent; top += tile_rows) {
    const std::int64_t bottom = std::min(top + tile_rows, plane.rows.extent);
    for (std::int64_t left = 0; left < plane.columns.extent; left += tile_columns) {
      const std::int64_t right = std::min(left + tile_columns, plane.columns.extent);
      for (std::int64_t row = top; row < bottom; ++row) {
        const std::byte* from = in + row * plane.rows.stride;
        std::byte* to = out + row * plane.out_row_stride;
#pragma GCC unroll 4
        for (std::int64_t column = left; column < right; ++column) {
          std::memcpy(to + column * Width, from + column * plane.columns.stride, Width);
        }
      }
    }
  }
}

/// Copies a range of a strided tensor's elements.
class Gatherer {
 public:
  Gatherer(std::span<const Axis> axes, std::int64_t width, bool stream)
      : axes_(axes), width_(width), stream_(stream) {
    std::int64_t elements = 1;
    for (std::size_t axis = axes.size(); axis-- > 0;) {
      slab_[axis] = elements;
      elements *= axes[axis].extent;
    }
  }

  /// Cuts the range into runs of whole slabs, whose elements may be copied in any order.
  void copy(const std::byte* data, std::int64_t first, std::int64_t count, std::byte* out) const {
    while (count > 0) {
      const std::byte* in = data;
      std::int64_t rest = first;
      for (std::size_t axis = 0;; ++axis) {
        const std::int64_t index = rest / slab_[axis];
        rest %= slab_[axis];
        in += index * axes_[axis].stride;
        if (rest != 0 || count < slab_[axis]) continue;
        const std::int64_t slabs = std::min(count / slab_[axis], axes_[axis].extent - index);
        copy_slabs(axis, slabs, in, out);
        first += slabs * slab_[axis];
        count -= slabs * slab_[axis];
        out += slabs * slab_[axis] * width_;
        break;
      }
    }
  }

 private:
  /// The axis from `top` on that makes planes with the last one: the one that is closest to
  /// dense in memory if the last is not, else the last but one.
  [[nodiscard]] std::size_t row_axis(std::size_t top) const {
    const std::size_t last = axes_.size() - 1;
    std::size_t best = last - 1;
    std::int64_t least = std::abs(axes_[last].stride);
    for (std::size_t axis = top; axis < last; ++axis) {
      const std::int64_t stride = std::abs(axes_[axis].stride);
      if (stride != 0 && stride < least) {
        best = axis;
        least = stride;
      }
    }
    return best;
  }

  void copy_slabs(std::size_t top, std::int64_t slabs, const std::byte* in, std::byte* out) const {
    const std::size_t last = axes_.size() - 1;
    if (top == last) return copy_plane({{1, 0}, {slabs, axes_[last].stride}, 0}, in, out);

    const auto extent = [&](std::size_t axis) { return axis == top ? slabs : axes_[axis].extent; };
    const std::size_t rows = row_axis(top);
    const Plane plane{{extent(rows), axes_[rows].stride}, axes_[last], slab_[rows] * width_};
    std::array<std::int64_t, max_dimensions> index;
    std::fill_n(index.begin(), last, 0);
    for (bool more = true; more;) {
      copy_plane(plane, in, out);
      more = false;
      for (std::size_t axis = last; !more && axis-- > top;) {  // an odometer over the other axes
        if (axis == rows) continue;
        more = index[axis] + 1 < extent(axis);
        const std::int64_t move = more ? 1 : -index[axis];
        index[axis] += move;
        in += move * axes_[axis].stride;
        out += move * slab_[axis] * width_;
      }
    }
  }

  void copy_plane(const Plane& plane, const std::byte* in, std::byte* out) const {
    if (plane.columns.stride == width_) return copy_dense_rows(plane, in, out, stream_);
    switch (width_) {
      case 1:
        return copy_elements<1>(plane, in, out);
      case 2:
        return copy_elements<2>(plane, in, out);
      case 4:
        return copy_elements<4>(plane, in, out);
      case 8:
        return copy_elements<8>(plane, in, out);
      default:
        return copy_elements<16>(plane, in, out);
    }
  }

  std::span<const Axis> axes_;
  std::int64_t width_;
  bool stream_;
  std::array<std::int64_t, max_dimensions> slab_;  ///< elements in one step along each axis
};

}  // namespace

Strided::Strided(const TensorView& tensor) noexcept
    : data_(static_cast<const std::byte*>(tensor.data)),
      width_(static_cast<std::int64_t>(element_size(tensor.dtype))) {
  if (tensor.strides.empty()) {
    append({static_cast<std::int64_t>(tensor.element_count()), width_});
    return;
  }
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] != 1) append({tensor.shape[axis], tensor.strides[axis] * width_});
  }
  if (rank_ == 0) append({1, width_});
}

void Strided::append(Axis axis) noexcept {
  if (rank_ > 0 && axes_[rank_ - 1].stride == axis.extent * axis.stride) {
    axes_[rank_ - 1] = {axes_[rank_ - 1].extent * axis.extent, axis.stride};
  } else if (rank_ < axes_.size()) {
    axes_[rank_++] = axis;
  }
}

std::uint64_t Strided::forget_order() noexcept {
  if (is_dense()) return 1;
  const std::span<Axis> before(axes_.data(), rank_);
  for (Axis& axis : before) {
    if (axis.stride >= 0) continue;
    data_ += (axis.extent - 1) * axis.stride;
    axis.stride = -axis.stride;
  }
  std::ranges::sort(before, std::ranges::greater(), &Axis::stride);
  std::uint64_t repeats = 1;
  rank_ = 0;
  for (const Axis axis : before) {
    if (axis.stride == 0) {
      repeats *= static_cast<std::uint64_t>(axis.extent);
    } else {
      append(axis);
    }
  }
  if (rank_ == 0) append({1, width_});
  return repeats;
}

std::int64_t Strided::element_count() const noexcept {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < rank_; ++axis) count *= axes_[axis].extent;
  return count;
}

void Strided::gather(std::int64_t first, std::int64_t count, std::byte* out,
                     bool stream) const noexcept {
  Gatherer({axes_.data(), rank_}, width_, stream).copy(data_, first, count, out);
}

}  // namespace tensortap::detail
