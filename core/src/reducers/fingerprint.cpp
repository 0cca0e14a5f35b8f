#include "tensortap/fingerprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/fingerprint_sums.h"
#include "reducers/accumulator.h"
#include "tensortap/core/device_results.h"
#include "tensortap/core/reducer.h"
#include "tensortap/error.h"

namespace tensortap {
namespace detail {
namespace {

/// The hash in two halves, the two counts, the norm, and the sketch in units of the norm, so that
/// single precision holds it.
constexpr std::size_t sketch_column = 5;
using FingerprintCell = std::array<double, sketch_column + Fingerprint::sketch_size>;

Fingerprint fingerprint_of_cell(std::span<const double> cell) noexcept {
  Fingerprint print{.hash = (count_in_cell(cell[0]) << 32U) | count_in_cell(cell[1]),
                    .count = count_in_cell(cell[2]),
                    .nonfinite = count_in_cell(cell[3]),
                    .norm = cell[4]};
  std::ranges::transform(cell.subspan(sketch_column), print.sketch.begin(),
                         [&](double sum) { return sum * print.norm; });
  return print;
}

void put_fingerprint(const Fingerprint& print, std::span<double> cell) noexcept {
  cell[0] = static_cast<double>(print.hash >> 32U);
  cell[1] = static_cast<double>(print.hash & 0xFFFF'FFFFU);
  cell[2] = static_cast<double>(print.count);
  cell[3] = static_cast<double>(print.nonfinite);
  cell[4] = print.norm;
  std::ranges::transform(print.sketch, cell.begin() + sketch_column,
                         [&](double sum) { return print.norm > 0 ? sum / print.norm : 0; });
}

void add_fingerprint(Fingerprint& into, const Fingerprint& other) noexcept {
  into.hash += other.hash;
  into.count += other.count;
  into.nonfinite += other.nonfinite;
  into.norm = std::hypot(into.norm, other.norm);
  for (std::size_t i = 0; i < into.sketch.size(); ++i) into.sketch[i] += other.sketch[i];
}

void merge_fingerprint_parts(std::span<double> into, std::span<const double> other) noexcept {
  Fingerprint whole = fingerprint_of_cell(into);
  add_fingerprint(whole, fingerprint_of_cell(other));
  put_fingerprint(whole, into);
}

/// Both tensors count their positions from 0, so the second gets other signs and another hash,
/// which are drawn from where it begins.
void merge_fingerprint_calls(std::span<double> into, std::span<const double> other) noexcept {
  Fingerprint both = fingerprint_of_cell(into);
  Fingerprint next = fingerprint_of_cell(other);
  if (both.count != 0) {
    const std::uint64_t drawn = mix_bits(both.count);
    next.hash = mix_bits(next.hash ^ drawn);
    for (std::size_t i = 0; i < next.sketch.size(); ++i) {
      if (((drawn >> i) & 1U) != 0) next.sketch[i] = -next.sketch[i];
    }
  }
  add_fingerprint(both, next);
  put_fingerprint(both, into);
}

/// Whether `place` gives each of the tensor's elements a place in the whole.
bool fits(const ShardPlace* place, const TensorView& tensor) noexcept {
  const std::size_t rank = tensor.shape.size();
  if (place == nullptr || place->slices.size() != rank || place->shape.size() != rank) return false;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    std::int64_t held = 0;
    for (const auto& [start, stop] : place->slices[dim]) held += stop - start;
    if (held != tensor.shape[dim]) return false;
  }
  return true;
}

/// Elements that follow one another in a shard, and in the whole too.
struct ElementRun {
  std::int64_t position;  ///< of the first, in the whole
  std::int64_t length;
};

ElementRun run_in_whole(const ShardPlace& place, std::span<const std::int64_t> shape,
                        std::int64_t element) noexcept {
  ElementRun run{0, 1};
  std::int64_t stride = 1;
  bool unbroken = true;  // the shard holds all of the later dimensions
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    std::int64_t index = element % shape[dim];
    element /= shape[dim];
    auto stretch = place.slices[dim].begin();
    for (; index >= (*stretch)[1] - (*stretch)[0]; ++stretch)
      index -= (*stretch)[1] - (*stretch)[0];
    const auto [start, stop] = *stretch;
    run.position += (start + index) * stride;
    if (unbroken) run.length += (stop - start - index - 1) * stride;
    unbroken = unbroken && stop - start == place.shape[dim];
    stride *= place.shape[dim];
  }
  return run;
}

class FingerprintAccumulator final : public Accumulator {
 public:
  void begin(const Pass& pass, const ReduceJob& /*job*/) override {
    tensor_ = pass.input.tensor;
    place_ = fits(pass.input.place, tensor_) ? pass.input.place : nullptr;
    print_ = {};
  }

  void add(Block& block) override {
    const std::size_t width = element_size(tensor_.dtype);
    for (std::size_t done = 0; done < block.values.count;) {
      const auto left = static_cast<std::int64_t>(block.values.count - done);
      const std::int64_t element = block.first + static_cast<std::int64_t>(done);
      const ElementRun run = place_ != nullptr ? run_in_whole(*place_, tensor_.shape, element)
                                               : ElementRun{element, left};
      const auto length = static_cast<std::size_t>(std::min(run.length, left));
      add_to_fingerprint(block.values.slice(done, length), tensor_.dtype,
                         block.bits + (done * width), static_cast<std::uint64_t>(run.position),
                         print_);
      done += length;
    }
  }

  void merge(Accumulator& later) override {
    add_fingerprint(print_, static_cast<FingerprintAccumulator&>(later).print_);
  }

  void finish(std::vector<std::byte>& payload) override {
    encode_summary(summary_of(print_), payload);
  }

 private:
  TensorView tensor_;
  const ShardPlace* place_ = nullptr;
  Fingerprint print_;
};

double fingerprint_norm(std::span<const double> cell) noexcept { return cell[4]; }
bool fingerprint_has_nonfinite(std::span<const double> cell) noexcept { return cell[3] != 0; }

constexpr FingerprintCell no_fingerprint{};
constexpr std::array fingerprint_statistics{Statistic{"l2", fingerprint_norm}};

}  // namespace

std::uint64_t hash_of_dtype(DType dtype) noexcept {
  return mix_bits(static_cast<std::uint64_t>(dtype)) | 1U;
}

SummaryArray summary_of(const Fingerprint& print) {
  SummaryArray summary = empty_summary(fingerprint_reducer);
  put_fingerprint(print, summary.cell(0));
  return summary;
}

constinit const Reducer fingerprint_reducer{
    .kind = Kind{5},
    .name = "fingerprint",
    .make_accumulator = make_accumulator_of<FingerprintAccumulator>,
    .needs_row_major = true,
    .empty_cell = no_fingerprint,
    .single_precision = Fingerprint::sketch_size,
    .merge = merge_fingerprint_parts,
    .merge_call = merge_fingerprint_calls,
    .statistics = fingerprint_statistics,
    .has_nonfinite = fingerprint_has_nonfinite};

}  // namespace detail

double Fingerprint::distance(const Fingerprint& other) const noexcept {
  double length = 0;
  for (std::size_t i = 0; i < sketch_size; ++i) {
    length = std::hypot(length, sketch[i] - other.sketch[i]);
  }
  return length;
}

Fingerprint fingerprint_of(const SummaryArray& summary) {
  if (summary.kind != detail::fingerprint_reducer.kind || summary.cell_count() != 1) {
    throw BadValueError(
        fmt::format("a record of kind {} is no fingerprint", to_string(summary.kind)));
  }
  return detail::fingerprint_of_cell(summary.cell(0));
}

}  // namespace tensortap
