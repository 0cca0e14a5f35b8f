// Turns what the kernel has written into each reducer's bytes: see docs/internals/payloads.md.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "gpu/readings.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/device_results.h"
#include "tensortap/core/float_mode.h"
#include "tensortap/fingerprint.h"

namespace tensortap::detail::gpu {
namespace {

static_assert(sketch_sums == Fingerprint::sketch_size);

/// The means of the powers about the mean, in the Sums' scale.
struct Central {
  explicit Central(const Sums& sums) noexcept {
    const auto mean_of = [&](std::size_t power) {
      return static_cast<long double>(sums.powers[power - 1]) / sums.finite;
    };
    offset = mean_of(1);
    const long double square = offset * offset;
    second = std::max(mean_of(2) - square, 0.0L);
    third = mean_of(3) - (offset * ((3 * mean_of(2)) - (2 * square)));
    fourth = mean_of(4) - (4 * offset * mean_of(3)) + (square * ((6 * mean_of(2)) - (3 * square)));
  }

  long double offset, second, third, fourth;
};

Stats stats_of_sums(const Sums& sums) noexcept {
  Stats stats{.count = sums.finite + sums.nan + sums.posinf + sums.neginf,
              .nan = sums.nan,
              .posinf = sums.posinf,
              .neginf = sums.neginf,
              .zero = sums.zero};
  if (sums.finite == 0) return stats;
  const Central central(sums);
  stats.min = sums.min + 0.0;  // -0 becomes 0
  stats.max = sums.max + 0.0;
  const auto mean = static_cast<double>(sums.origin + (central.offset / sums.scale));
  stats.mean = std::min(std::max(mean, stats.min), stats.max);
  stats.std = std::min(static_cast<double>(std::sqrt(central.second) / sums.scale), stats.absmax());
  return stats;
}

void write_numbers(std::initializer_list<long double> numbers, std::span<double> cell) noexcept {
  std::ranges::transform(numbers, cell.begin(),
                         [](long double number) { return static_cast<double>(number); });
}

long double real_of(U64 count) noexcept { return static_cast<long double>(count); }

void write_stats_cell(const Sums& sums, std::span<double> cell) noexcept {
  const Stats stats = stats_of_sums(sums);
  write_numbers(
      {real_of(stats.count), real_of(stats.nan), real_of(stats.posinf), real_of(stats.neginf),
       real_of(stats.zero), stats.min, stats.max, stats.mean, stats.std},
      cell);
}

void write_moments_cell(const Sums& sums, std::span<double> cell) noexcept {
  if (sums.finite == 0) return;
  const Stats stats = stats_of_sums(sums);
  const Central central(sums);
  const long double variance = central.second;
  const double least = sums.least > 0 ? sums.least : std::numeric_limits<double>::infinity();
  write_numbers({real_of(sums.finite), stats.mean, stats.std,
                 variance > 0 ? central.third / (variance * std::sqrt(variance)) : 0,
                 variance > 0 ? central.fourth / (variance * variance) : 0,
                 sums.magnitudes / real_of(sums.finite) / sums.scale, least},
                cell);
}

SummaryArray fingerprint_of_reading(const Reading& reading) {
  const Sums& sums = *reading.row.cells;
  const Stats stats = stats_of_sums(sums);
  Fingerprint print{.hash = sums.hash + (stats.count * hash_of_dtype(reading.dtype)),
                    .count = stats.count,
                    .nonfinite = stats.count - sums.finite,
                    .norm = stats.l2()};
  std::copy_n(reading.row.sketch, sketch_sums, print.sketch.begin());
  return summary_of(print);
}

void encode_bins(const Row& row, std::vector<std::byte>& payload) {
  thread_local BinCounts bins;
  bins.clear();
  const Sums& sums = *row.cells;
  bins.add_zeros(sums.zero);
  bins.add_nonfinite(sums.nan, sums.posinf, sums.neginf);
  for (U32 bin = 0; bin < bin_count; ++bin) {
    if (row.bins[bin] != 0) bins.add_to_bin(bin % 2 == 1, first_bin + (bin / 2), row.bins[bin]);
  }
  bins.encode(payload);
}

class KernelResult final : public LateResult {
 public:
  KernelResult(std::shared_ptr<const Reading> reading, const Reducer& reducer) noexcept
      : reading_(std::move(reading)), reducer_(reducer) {}

  [[nodiscard]] std::size_t most_bytes() const override {
    if (&reducer_ == &stats_reducer) return sizeof(Stats);
    if (&reducer_ == &histogram_reducer) {
      return BinCounts::most_bytes(bin_count, reading_->value_count());
    }
    return encoded_size(reducer_, reading_->dims.size(), reading_->row.kept.size);
  }

  [[nodiscard]] Delivery delivery() const noexcept override {
    return reading_->parcel ? reading_->parcel->delivery() : Delivery::failed;
  }

  std::span<const std::byte> bytes() override {
    if (payload_.empty()) encode();
    return payload_;
  }

 private:
  void encode() {
    const DefaultFloatMode mode;
    const Row& row = reading_->row;
    if (&reducer_ == &histogram_reducer) return encode_bins(row, payload_);
    if (&reducer_ == &fingerprint_reducer) {
      return encode_summary(fingerprint_of_reading(*reading_), payload_);
    }
    if (&reducer_ == &stats_reducer) {
      const Stats stats = stats_of_sums(*row.cells);
      payload_.resize(sizeof stats);
      std::memcpy(payload_.data(), &stats, sizeof stats);
      return;
    }
    SummaryArray summary = empty_summary(reducer_, reading_->dims, reading_->shape);
    const auto write = &reducer_ == &moments_reducer ? write_moments_cell : write_stats_cell;
    for (U64 cell = 0; cell < row.kept.size; ++cell) write(row.cells[cell], summary.cell(cell));
    encode_summary(summary, payload_);
  }

  std::shared_ptr<const Reading> reading_;
  const Reducer& reducer_;
  std::vector<std::byte> payload_;
};

}  // namespace

Late result_of(std::shared_ptr<const Reading> reading, const Reducer& reducer) {
  return std::make_shared<KernelResult>(std::move(reading), reducer);
}

}  // namespace tensortap::detail::gpu
