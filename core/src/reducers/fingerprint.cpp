#include "tensortap/fingerprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/mix_bits.h"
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

double fingerprint_norm(std::span<const double> cell) noexcept { return cell[4]; }

constexpr FingerprintCell no_fingerprint{};
constexpr std::array fingerprint_statistics{Statistic{"l2", fingerprint_norm}};

}  // namespace

constinit const Reducer fingerprint_reducer{.kind = Kind{5},
                                            .name = "fingerprint",
                                            .empty_cell = no_fingerprint,
                                            .single_precision = Fingerprint::sketch_size,
                                            .merge = merge_fingerprint_parts,
                                            .merge_call = merge_fingerprint_calls,
                                            .statistics = fingerprint_statistics};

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
