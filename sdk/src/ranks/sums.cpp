#include "ranks/sums.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "history/calls.h"
#include "query/record_reduction.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/tensor_copy.h"

namespace tensortap::detail {
namespace {

bool are_close(double a, double b, double slack) noexcept {
  return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= slack;
}

bool are_close(std::span<const double> a, std::span<const double> b, double tolerance) {
  double size = 0;
  for (const double value : a) size = std::isfinite(value) ? std::max(size, std::abs(value)) : size;
  return std::ranges::equal(a, b,
                            [&](double x, double y) { return are_close(x, y, tolerance * size); });
}

bool stats_agree(const Stats& a, const Stats& b, double tolerance) noexcept {
  return a.count == b.count && a.nan == b.nan && a.posinf == b.posinf && a.neginf == b.neginf &&
         are_close(a.min, b.min, tolerance * a.absmax()) &&
         are_close(a.max, b.max, tolerance * a.absmax()) &&
         are_close(a.mean, b.mean, tolerance * a.rms()) &&
         are_close(a.std, b.std, tolerance * a.rms());
}

bool histograms_agree(const Histogram& a, const Histogram& b, double tolerance) {
  const auto quantiles = [](const Histogram& histogram) {
    std::array<double, 15> values{};
    for (std::size_t i = 0; i < values.size(); ++i) {
      values.at(i) = histogram.quantile(static_cast<double>(i + 1) / (values.size() + 1));
    }
    return values;
  };
  return are_close(quantiles(a), quantiles(b), tolerance);
}

/// One step of rounding in the types that have fewer digits than `tolerance` asks for.
double rounding_of(DType dtype) noexcept {
  if (dtype == DType::bfloat16) return 0x1p-7;
  return dtype == DType::float16 ? 0x1p-10 : 0;
}

bool tensors_agree(const Record& a, const Record& b, double tolerance) {
  if (a.dtype != b.dtype || a.bytes.size() != b.bytes.size()) return false;
  constexpr std::size_t block = 4096;
  const std::size_t size = element_size(a.dtype);
  std::vector<double> x;
  std::vector<double> y;
  for (std::size_t at = 0; at < a.bytes.size(); at += block * size) {
    x.resize(std::min(block, (a.bytes.size() - at) / size));
    y.resize(x.size());
    widen(a.dtype, &a.bytes[at], x);
    widen(a.dtype, &b.bytes[at], y);
    if (!are_close(x, y, std::max(tolerance, rounding_of(a.dtype)))) return false;
  }
  return true;
}

double norm_in(const Record& norm) { return norm.values<double>().front(); }

}  // namespace

bool PointSum::agree(const Point& a, const Point& b, double tolerance) {
  return a.body == b.body || stats_agree(stats_of(a), stats_of(b), tolerance);
}

void PointSum::add(const Portion<Point>& portion) {
  const Point& next = portion.value;
  numbers_ = numbers_ && (next.has(Row::scalar) || next.stats().count <= 1);
  if (!tensor_) {
    point_ = next;
    tensor_ = portion.claim.tensor;
    norm_ = !portion.share->norm.empty();
  } else if (norm_) {
    add_norm(next);
  } else {
    several_ = several_ || portion.claim.tensor != tensor_;
    point_ = with_stats(point_, stats_of_calls(std::array{point_, next}));
  }
}

void PointSum::add_norm(const Point& norm) {
  const double both = join_norms(number_of(point_).value_or(NAN), number_of(norm).value_or(NAN));
  point_ = with_stats(point_, stats_of_number(both));
}

bool RecordSum::agree(const Record& a, const Record& b, double tolerance) {
  if (a.stats && b.stats) return stats_agree(*a.stats, *b.stats, tolerance);
  if (a.shape != b.shape) return false;
  if (a.bytes.size() == b.bytes.size() &&
      (a.bytes.empty() || std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0)) {
    return true;
  }
  if (tolerance == 0) return false;
  if (a.histogram && b.histogram) return histograms_agree(*a.histogram, *b.histogram, tolerance);
  if (!a.summary || !b.summary) return tensors_agree(a, b, tolerance);
  return std::ranges::all_of(find_reducer(a.kind)->statistics, [&](const Statistic& statistic) {
    return are_close(a.summary->statistic(statistic.name), b.summary->statistic(statistic.name),
                     tolerance);
  });
}

void RecordSum::add(Portion<Record> portion) {
  Record& next = portion.value;
  const Share& share = *portion.share;
  const bool is_part = share.shard && share.shard->parts() > 1;
  if (next.summary) {
    if (is_part) {
      merge_shard(sharded_[portion.claim.tensor], *next.summary, place_of(*share.shard));
    } else {
      merge_call(summary_, *next.summary);
    }
  } else if (next.kind != Kind::tensor) {
    if (first_) merge_records(*first_, next);
  } else if (is_norm(next, share)) {
    if (first_) set_number(*first_, join_norms(norm_in(*first_), norm_in(next)));
  } else if (first_ && portion.claim.tensor != tensor_) {
    throw_different_data(next.name, next.step);
  } else if (is_part) {
    (assembly_ ? *assembly_ : assembly_.emplace()).add(next, *share.shard);
    next.bytes = {};
    next.owner.reset();
  }
  if (first_) return;
  first_ = std::move(next);
  tensor_ = portion.claim.tensor;
}

Record RecordSum::finish() {
  Record whole = assembly_ ? assembly_->finish() : std::move(first_).value();
  if (assembly_) whole.attributes.clear();
  for (const auto& [tensor, summary] : sharded_) merge_call(summary_, summary);
  if (whole.summary) set_summary(whole, std::move(summary_));
  return whole;
}

}  // namespace tensortap::detail
