#include "device_summary.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/eq.h>
#include <ATen/ops/ne.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/std_mean.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <limits>
#include <vector>

// Python's summaries.py does the same, since its extension links no Torch library.
namespace tensortap::detail {
namespace {

// Bounds the temporaries, and keeps a count exact in float32.
constexpr std::int64_t largest_piece = std::int64_t{1} << 24U;
constexpr double infinity = std::numeric_limits<double>::infinity();

at::Tensor as_floats(const at::Tensor& piece) {
  if (piece.is_complex()) return piece.to(at::kComplexDouble).abs();
  const at::ScalarType type = piece.scalar_type();
  const bool narrow = type == at::kFloat || type == at::kBFloat16 || type == at::kHalf;
  return narrow ? piece.resolve_neg() : piece.to(at::kDouble);
}

at::Tensor count_special(const at::Tensor& values) {
  // Summing booleans would first widen each to eight bytes.
  at::DimVector shape{4};
  shape.append(values.sizes().begin(), values.sizes().end());
  const at::Tensor marks = values.new_empty(shape);
  at::Tensor row = marks[0];
  at::ne_out(row, values, values);
  std::int64_t next = 1;
  for (const double special : {infinity, -infinity, 0.0}) {
    row = marks[next++];
    at::eq_out(row, values, special);
  }
  const at::ScalarType sum_type = values.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  return marks.view({4, -1}).sum(1, false, sum_type).to(at::kDouble);
}

at::Tensor summary_of(const at::Tensor& piece) {
  const at::Tensor values = as_floats(piece);
  const at::Tensor counts = count_special(values);
  // Selecting the finite values would wait for their number, so the largest stands in for the rest.
  const at::Tensor lowered = values.nan_to_num(-infinity, -infinity, -infinity);
  const at::Tensor filled = at::where(lowered.eq(-infinity), lowered.max(), lowered);
  const auto [least, most] = at::aminmax(filled);
  const at::Tensor extremes = at::stack({least, most}).to(at::kDouble);
  at::Tensor high = extremes.narrow(0, 1, 1);  // with a dimension, so subtracting it gives float64
  at::Tensor unit = extremes.new_ones({});
  if (values.scalar_type() == at::kDouble) {  // whose squares could overflow or vanish
    unit = extremes.abs().max().clamp_min(std::numeric_limits<double>::min());
    filled.div_(unit);
    high = high.div(unit);
  }
  const auto [deviation, mean] = at::std_mean(filled.sub(high), false);
  const at::Tensor count = extremes.new_full({}, values.numel());
  return at::cat({counts, extremes, at::stack({unit, mean, deviation, count, count})});
}

void add_summaries(const at::Tensor& tensor, std::vector<at::Tensor>& rows) {
  if (tensor.numel() <= largest_piece) return rows.push_back(summary_of(tensor));
  const at::IntArrayRef sizes = tensor.sizes();
  const auto longest = std::ranges::max_element(sizes) - sizes.begin();
  const std::int64_t pieces = (tensor.numel() + largest_piece - 1) / largest_piece;
  for (const at::Tensor& part : tensor.chunk(pieces, longest)) add_summaries(part, rows);
}

}  // namespace

at::Tensor summaries_of(const at::Tensor& tensor) {
  std::vector<at::Tensor> rows;
  add_summaries(tensor, rows);
  return at::stack(rows);
}

}  // namespace tensortap::detail
