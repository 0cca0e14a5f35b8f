#include "gpu/readings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "tensortap/core/payload.h"

namespace tensortap::detail::gpu {
namespace {

static_assert(static_cast<int>(Format::uint16) == static_cast<int>(DType::uint16) &&
              static_cast<int>(Format::float32) == static_cast<int>(DType::float32) &&
              static_cast<int>(Format::complex128) == static_cast<int>(DType::complex128));
static_assert(bin_count * sizeof(U32) % alignof(Row) == 0, "rows may follow a result");

/// Each takes pinned memory until it has been collected.
constexpr U64 most_cells = U64{1} << 20U;
/// From this many values on, a cell gets blocks of its own.
constexpr U64 long_cell = 16384;

/// A tensor's dimensions, in bytes.
class Dimensions {
 public:
  struct Dimension {
    U64 extent;
    I64 stride;
  };

  explicit Dimensions(const TensorView& tensor) noexcept : count_(tensor.shape.size()) {
    const auto size = static_cast<I64>(element_size(tensor.dtype));
    I64 row_major = 1;
    for (std::size_t dim = count_; dim-- > 0; row_major *= tensor.shape[dim]) {
      all_[dim] = {static_cast<U64>(tensor.shape[dim]),
                   size * (tensor.strides.empty() ? row_major : tensor.strides[dim])};
    }
  }

  /// Leaves one of extent 1 in its place.
  Dimension remove(std::int64_t dim) noexcept {
    return std::exchange(all_[static_cast<std::size_t>(dim)], {1, 0});
  }
  void sort_as_in_memory() noexcept {
    std::ranges::sort(std::span(all_).first(count_), {},
                      [](const Dimension& each) { return -std::abs(each.stride); });
  }
  void append_to(Axes& axes) const noexcept {
    for (std::size_t dim = count_; dim-- > 0;) append(axes, all_[dim]);
  }

  /// Adds a slower axis, or lengthens the last one if it goes on in the same strides.
  static void append(Axes& axes, Dimension next) noexcept {
    if (next.extent == 1) return;
    const U64 last = axes.count - 1;
    if (axes.size == 1) {
      axes.extents[0] = next.extent;
      axes.strides[0] = next.stride;
    } else if (next.stride == axes.strides[last] * static_cast<I64>(axes.extents[last])) {
      axes.extents[last] *= next.extent;
    } else {
      axes.extents[axes.count] = next.extent;
      axes.strides[axes.count++] = next.stride;
    }
    axes.size *= next.extent;
  }

 private:
  std::size_t count_;
  std::array<Dimension, max_dimensions> all_;
};

constexpr Axes one_element{.size = 1, .count = 1, .extents = {1}, .strides = {0}};

/// Where a shard begins in the whole, if all of it follows from there.
std::optional<U64> first_position_of(const ShardPlace& place, const TensorView& tensor) noexcept {
  const std::size_t rank = tensor.shape.size();
  if (place.slices.size() != rank || place.shape.size() != rank) return 0;  // as on the host
  I64 first = 0;
  I64 last = 0;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    if (place.slices[dim].size() != 1) return std::nullopt;
    const auto [start, stop] = place.slices[dim][0];
    if (stop - start != tensor.shape[dim]) return std::nullopt;
    first = (first * place.shape[dim]) + start;
    last = (last * place.shape[dim]) + stop - 1;
  }
  if (static_cast<U64>(last - first) + 1 != tensor.element_count()) return std::nullopt;
  return first;
}

/// What `reducer` needs besides statistics. Nothing if the kernel cannot serve it.
std::optional<U32> extras_for(const Reducer* reducer, const TensorView& tensor) noexcept {
  if (reducer == &stats_reducer || reducer == &axis_stats_reducer) return 0;
  if (reducer == &moments_reducer) return with_moments;
  if (reducer == &fingerprint_reducer) return with_fingerprint;
  const bool has_bins = tensor.dtype != DType::float64 && tensor.dtype != DType::complex64 &&
                        tensor.dtype != DType::complex128 && tensor.element_count() >> 32U == 0;
  return reducer == &histogram_reducer && has_bins ? std::optional(with_histogram) : std::nullopt;
}

void lay_out(Reading& reading, const TensorView& tensor) {
  Row& row = reading.row;
  reading.dtype = tensor.dtype;
  row.data = static_cast<const unsigned char*>(tensor.data);
  row.format =
      element_size(tensor.dtype) == 1 ? Format::one_byte : static_cast<Format>(tensor.dtype);
  row.kept = row.reduced = one_element;
  Dimensions dimensions(tensor);
  for (auto dim = reading.dims.rbegin(); dim != reading.dims.rend(); ++dim) {
    Dimensions::append(row.kept, dimensions.remove(*dim));
  }
  for (const std::int64_t dim : reading.dims) {
    reading.shape.push_back(tensor.shape[static_cast<std::size_t>(dim)]);
  }
  if ((row.extras & with_fingerprint) == 0) dimensions.sort_as_in_memory();
  dimensions.append_to(row.reduced);

  // Neighbouring threads should read neighbouring values.
  const bool cells_are_neighbours =
      row.reduced.size < 32 || std::abs(row.kept.strides[0]) < std::abs(row.reduced.strides[0]);
  const U64 width = cells_are_neighbours ? 32 : row.reduced.size < long_cell ? 8 : 1;
  row.width = static_cast<U32>(std::min(width, std::bit_ceil(row.kept.size)));
  row.tiles = static_cast<U32>((row.kept.size + row.width - 1) / row.width);
}

}  // namespace

std::size_t Reading::result_size() const noexcept {
  return (row.kept.size * sizeof(Sums)) +
         ((row.extras & with_fingerprint) != 0 ? sketch_sums * sizeof(double) : 0) +
         ((row.extras & with_histogram) != 0 ? bin_count * sizeof(U32) : 0);
}

bool is_readable(const TensorView& tensor) noexcept {
  const std::size_t size = element_size(tensor.dtype);
  // A copy takes one more axis, for an element's bytes. A misaligned load would end the training.
  const auto axes = std::ranges::count_if(tensor.shape, [](auto extent) { return extent != 1; });
  return size != 0 && tensor.dtype != DType::float4_e2m1fn_x2 && tensor.data != nullptr &&
         tensor.shape.size() <= max_dimensions && axes < I64{most_axes} &&
         tensor.element_count() != 0 &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % std::min<std::size_t>(size, 8) == 0;
}

std::optional<TensorWork> plan_work(const TensorView& tensor, std::span<const ReduceJob> jobs,
                                    const ShardPlace* place) {
  TensorWork work;
  work.results.resize(jobs.size());
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const ReduceJob& job = jobs[index];
    if (job.reducer == nullptr) continue;
    const std::optional<U32> extras = extras_for(job.reducer, tensor);
    if (!extras) return std::nullopt;
    std::vector<std::int64_t> dims(job.per.begin(), job.per.end());
    for (std::int64_t& dim : dims) dim += dim < 0 ? std::ssize(tensor.shape) : 0;
    auto reading = std::ranges::find(work.readings, dims, &Reading::dims);
    if (reading == work.readings.end()) {
      reading = work.readings.insert(reading, std::make_shared<Reading>());
      (*reading)->dims = std::move(dims);
    }
    (*reading)->row.extras |= *extras;
    if (*extras == with_fingerprint && place != nullptr) {
      const std::optional<U64> first = first_position_of(*place, tensor);
      if (!first) return std::nullopt;
      (*reading)->row.first_position = *first;
    }
    work.results[index] = result_of(*reading, *job.reducer);
  }
  for (const std::shared_ptr<Reading>& reading : work.readings) {
    lay_out(*reading, tensor);
    if (reading->row.kept.size > most_cells) return std::nullopt;
  }
  return work;
}

CopyArguments plan_copy(const TensorView& tensor, U64 offset, U64 size, U64 target) noexcept {
  // Axes of bytes, whose fastest is then cut into the widest words that are all aligned.
  Axes axes = one_element;
  Dimensions::append(axes, {element_size(tensor.dtype), 1});
  Dimensions(tensor).append_to(axes);
  U64 bits = 1;
  if (axes.strides[0] == 1) {
    bits = 16U | reinterpret_cast<std::uintptr_t>(tensor.data) | target | offset | size |
           axes.extents[0];
    for (U64 axis = 1; axis < axes.count; ++axis) bits |= static_cast<U64>(axes.strides[axis]);
  }
  const U64 word = U64{1} << static_cast<unsigned>(std::countr_zero(bits));
  axes.size /= word;
  axes.extents[0] /= word;
  axes.strides[0] *= static_cast<I64>(word);
  return {.data = static_cast<const unsigned char*>(tensor.data),
          .words = axes,
          .word_size = word,
          .first = offset / word,
          .count = size / word,
          .target = reinterpret_cast<unsigned char*>(target),  // NOLINT(performance-no-int-to-ptr)
          .receipt = nullptr,
          .ticket = nullptr};
}

}  // namespace tensortap::detail::gpu
