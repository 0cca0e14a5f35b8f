#include "kernels/column_sums.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "kernels/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/column_sums.cpp"
#include <hwy/foreach_target.h>  // compiles this file once for each target
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "kernels/load_values-inl.h"
#include "kernels/sum_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::detail::HWY_NAMESPACE {
namespace {

using Wide = hn::ScalableTag<double>;
using Doubles = hn::Vec<Wide>;

/// Sums stay in registers for this many rows.
template <DType Type>
constexpr std::size_t tile_rows = is_half<Type> ? 32 : 16;

/// One vector of columns of a ColumnSums.
struct Fields {
  double* first;
  std::size_t stride;

  [[nodiscard]] HWY_INLINE Doubles get(ColumnSums::Field field) const {
    return hn::LoadU(Wide(), first + (field * stride));
  }
  HWY_INLINE void set(ColumnSums::Field field, Doubles value) const {
    hn::StoreU(value, Wide(), first + (field * stride));
  }
  HWY_INLINE void add(ColumnSums::Field field, Doubles value) const {
    set(field, get(field) + value);
  }
  /// The field, or `otherwise` where the column has no value yet.
  [[nodiscard]] HWY_INLINE Doubles get_or(ColumnSums::Field field, Doubles otherwise) const {
    return hn::IfThenElse(hn::Eq(get(ColumnSums::count), hn::Zero(Wide())), otherwise, get(field));
  }
};

/// A tile's values: `rows` vectors, each `stride` values after the one before.
struct Strip {
  const void* data;
  std::size_t rows;
  std::size_t stride;

  /// Asks for the tile below. The hardware would not, with so many rows in progress.
  template <DType Type>
  HWY_INLINE void prefetch(std::size_t i) const {
    __builtin_prefetch(static_cast<const std::byte*>(data) +
                           ((i + (tile_rows<Type> * stride)) * element_size(Type)),
                       0, 2);
  }
};

/// Whether no square has overflowed or vanished. False for NaN too.
template <typename D>
HWY_INLINE bool is_in_range(D d, hn::Vec<D> squares, hn::Mask<D> is_constant) {
  using T = hn::TFromD<D>;
  constexpr auto most = static_cast<T>(std::is_same_v<T, float> ? 0x1p127 : 0x1p400);
  constexpr auto least = static_cast<T>(std::is_same_v<T, float> ? 0x1p-100 : 0x1p-400);
  return hn::AllTrue(d, hn::And(hn::Lt(squares, hn::Set(d, most)),
                                hn::Or(hn::Gt(squares, hn::Set(d, least)), is_constant)));
}

/// A tile's sums for statistics, relative to `origin`.
template <typename D>
struct TileSums {
  hn::Vec<D> origin, sum, squares, low, high, zeros;

  /// To the sum and the squares.
  HWY_INLINE void add(hn::Vec<D> value) {
    const auto offset = value - origin;
    sum = sum + offset;
    squares = hn::MulAdd(offset, offset, squares);
  }
};

template <DType Type, typename D>
HWY_INLINE hn::Vec<D> load_as(D d, const void* data, std::size_t i) {
  if constexpr (std::is_same_v<D, Wide>) {
    return load_doubles<Type>(data, i);
  } else {
    return load_values<Type>(d, data, i);
  }
}

template <DType Type, typename D>
HWY_INLINE bool sum_tile(D d, const Strip& strip, hn::Vec<D> origin, TileSums<D>& tile) {
  const auto zero = hn::Zero(d);
  tile = {origin, zero, zero, origin, origin, zero};
  for (std::size_t i = 0; i < strip.rows * strip.stride; i += strip.stride) {
    strip.prefetch<Type>(i);
    const auto value = load_as<Type>(d, strip.data, i);
    tile.add(value);
    tile.low = hn::Min(tile.low, value);
    tile.high = hn::Max(tile.high, value);
    tile.zeros = hn::IfThenElse(hn::Eq(value, zero), tile.zeros + hn::Set(d, 1), tile.zeros);
  }
  return is_in_range(d, tile.squares, hn::Eq(tile.low, tile.high));
}

HWY_INLINE void commit(const TileSums<Wide>& tile, std::size_t rows, const Fields& fields) {
  const auto count = hn::Set(Wide(), static_cast<double>(rows));
  const auto origin = fields.get_or(ColumnSums::origin, tile.origin);
  const auto shift = tile.origin - origin;
  const auto sum = hn::MulAdd(count, shift, tile.sum);
  fields.set(ColumnSums::origin, origin);
  fields.add(ColumnSums::sum, sum);
  fields.add(ColumnSums::squares, hn::MulAdd(shift, sum + tile.sum, tile.squares));
  fields.set(ColumnSums::low, hn::Min(tile.low, fields.get_or(ColumnSums::low, tile.low)));
  fields.set(ColumnSums::high, hn::Max(tile.high, fields.get_or(ColumnSums::high, tile.high)));
  fields.add(ColumnSums::zeros, tile.zeros);
  fields.add(ColumnSums::count, count);
}

template <DType Type>
struct WideStats {
  static constexpr std::size_t lanes = hn::MaxLanes(Wide());

  static HWY_INLINE bool add(const Strip& strip, const Fields& fields) {
    const auto origin = fields.get_or(ColumnSums::origin, load_doubles<Type>(strip.data, 0));
    TileSums<Wide> tile;
    if (!sum_tile<Type>(Wide(), strip, origin, tile)) return false;
    commit(tile, strip.rows, fields);
    return true;
  }
};

#if HWY_TARGET == HWY_SCALAR
template <DType Type>
using HalfStats = WideStats<Type>;
using FloatStats = WideStats<DType::float32>;
#else
using Narrow = hn::ScalableTag<float>;

template <bool Upper>
HWY_INLINE Doubles widen_half(hn::Vec<Narrow> floats) {
  const hn::Half<Narrow> half;
  return hn::PromoteTo(Wide(), Upper ? hn::UpperHalf(half, floats) : hn::LowerHalf(half, floats));
}

/// The sums of WideStats for twice the columns, whose extremes and zeros need no widening. Each
/// cache line is then read once, which matters since a tile's rows may evict each other.
struct FloatStats {
  static constexpr DType type = DType::float32;
  static constexpr std::size_t lanes = hn::MaxLanes(Narrow());

  static HWY_INLINE bool add(const Strip& strip, const Fields& left_fields) {
    const Narrow d;
    const Fields right_fields{left_fields.first + (lanes / 2), left_fields.stride};
    auto low = load_values<type>(d, strip.data, 0);
    auto high = low;
    auto zeros = hn::Zero(d);
    const auto start = [](Doubles origin) HWY_ATTR {
      const auto zero = hn::Zero(Wide());
      return TileSums<Wide>{origin, zero, zero, zero, zero, zero};
    };
    auto left = start(left_fields.get_or(ColumnSums::origin, widen_half<false>(low)));
    auto right = start(right_fields.get_or(ColumnSums::origin, widen_half<true>(low)));
    for (std::size_t i = 0; i < strip.rows * strip.stride; i += strip.stride) {
      strip.prefetch<type>(i);
      const auto value = load_values<type>(d, strip.data, i);
      low = hn::Min(low, value);
      high = hn::Max(high, value);
      zeros = hn::IfThenElse(hn::Eq(value, hn::Zero(d)), zeros + hn::Set(d, 1), zeros);
      left.add(load_doubles<type>(strip.data, i));
      right.add(load_doubles<type>(strip.data, i + (lanes / 2)));
    }
    // In double precision, the square of a finite float neither overflows nor vanishes.
    if (!hn::AllTrue(Wide(), hn::IsFinite(left.squares + right.squares))) return false;
    commit({left.origin, left.sum, left.squares, widen_half<false>(low), widen_half<false>(high),
            widen_half<false>(zeros)},
           strip.rows, left_fields);
    commit({right.origin, right.sum, right.squares, widen_half<true>(low), widen_half<true>(high),
            widen_half<true>(zeros)},
           strip.rows, right_fields);
    return true;
  }
};

/// Widening each 16-bit float to a double takes longer than all the rest, so a tile is summed in
/// single precision, relative to its own first row, and only its sums are widened.
template <DType Type>
struct HalfStats {
  static constexpr std::size_t lanes = hn::MaxLanes(Narrow());

  template <bool Upper>
  static HWY_INLINE TileSums<Wide> widen(const TileSums<Narrow>& tile) {
    return {widen_half<Upper>(tile.origin),  widen_half<Upper>(tile.sum),
            widen_half<Upper>(tile.squares), widen_half<Upper>(tile.low),
            widen_half<Upper>(tile.high),    widen_half<Upper>(tile.zeros)};
  }

  static HWY_INLINE bool add(const Strip& strip, const Fields& fields) {
    const Narrow d;
    TileSums<Narrow> tile;
    if (!sum_tile<Type>(d, strip, load_values<Type>(d, strip.data, 0), tile)) return false;
    commit(widen<false>(tile), strip.rows, fields);
    commit(widen<true>(tile), strip.rows, {fields.first + (lanes / 2), fields.stride});
    return true;
  }
};
#endif

template <DType Type>
struct WideMoments {
  static constexpr std::size_t lanes = hn::MaxLanes(Wide());

  static HWY_INLINE bool add(const Strip& strip, const Fields& fields) {
    const Wide d;
    const auto zero = hn::Zero(d);
    const auto origin = fields.get_or(ColumnSums::origin, load_doubles<Type>(strip.data, 0));
    auto least =
        fields.get_or(ColumnSums::least, hn::Set(d, std::numeric_limits<double>::infinity()));
    auto sum = zero;
    auto squares = zero;
    auto cubes = zero;
    auto fourths = zero;
    auto magnitudes = zero;
    auto any_offset = zero;
    for (std::size_t i = 0; i < strip.rows * strip.stride; i += strip.stride) {
      strip.prefetch<Type>(i);
      const auto value = load_doubles<Type>(strip.data, i);
      const auto offset = value - origin;
      const auto square = offset * offset;
      const auto magnitude = hn::Abs(value);
      sum = sum + offset;
      squares = squares + square;
      cubes = hn::MulAdd(square, offset, cubes);
      fourths = hn::MulAdd(square, square, fourths);
      magnitudes = magnitudes + magnitude;
      least = hn::IfThenElse(hn::Eq(value, zero), least, hn::Min(least, magnitude));
      any_offset = hn::Or(any_offset, offset);
    }
    if (!is_in_range(d, squares, hn::Eq(any_offset, zero)) ||
        !hn::AllTrue(d, hn::Lt(magnitudes, hn::Set(d, 0x1p400)))) {
      return false;
    }
    fields.set(ColumnSums::origin, origin);
    fields.set(ColumnSums::least, least);
    fields.add(ColumnSums::sum, sum);
    fields.add(ColumnSums::squares, squares);
    fields.add(ColumnSums::cubes, cubes);
    fields.add(ColumnSums::fourths, fourths);
    fields.add(ColumnSums::magnitudes, magnitudes);
    fields.add(ColumnSums::count, hn::Set(d, static_cast<double>(strip.rows)));
    return true;
  }
};

template <DType Type, typename Kernel>
void add_tiles(const ValueRows& given, Fields fields, std::vector<Tile>& left_out) {
  const ValueRows rows = given;  // a copy, which no store can alias
  const std::size_t whole = rows.columns - (rows.columns % Kernel::lanes);
  for (std::size_t row = 0; row < rows.rows && whole != 0; row += tile_rows<Type>) {
    const std::size_t height = std::min(tile_rows<Type>, rows.rows - row);
    for (std::size_t column = 0; column < whole; column += Kernel::lanes) {
      const Strip strip{rows.values.slice((row * rows.columns) + column, 0).data, height,
                        rows.columns};
      if (!Kernel::add(strip, {fields.first + column, fields.stride})) [[unlikely]] {
        left_out.push_back({row, height, column, Kernel::lanes});
      }
    }
  }
  if (whole < rows.columns) left_out.push_back({0, rows.rows, whole, rows.columns - whole});
}

}  // namespace

void add_rows(const ValueRows& rows, ColumnSums::Set set, double* first, std::size_t stride,
              std::vector<Tile>& left_out) {
  with_type(rows.values.dtype, [&]<DType Type>() {
    using FullStats = std::conditional_t<Type == DType::float32, FloatStats, WideStats<Type>>;
    using StatsKernel = std::conditional_t<is_half<Type>, HalfStats<Type>, FullStats>;
    if (set == ColumnSums::Set::for_stats) {
      add_tiles<Type, StatsKernel>(rows, {first, stride}, left_out);
    } else {
      add_tiles<Type, WideMoments<Type>>(rows, {first, stride}, left_out);
    }
  });
}

}  // namespace tensortap::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::detail {

std::span<const Tile> ColumnSums::add(const ValueRows& rows, std::size_t first) {
  left_out_.clear();
  TENSORTAP_FOR_THIS_CPU(add_rows)(rows, set_, fields_.data() + first, stride_, left_out_);
  return left_out_;
}

}  // namespace tensortap::detail
#endif
