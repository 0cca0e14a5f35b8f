#include "analysis/diff/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>

#include "tensortap/core/reduce.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/core/text.h"
#include "tensortap/fingerprint.h"

namespace tensortap::detail {
namespace {

constexpr double endless = std::numeric_limits<double>::infinity();
constexpr double not_known = std::numeric_limits<double>::quiet_NaN();

/// 0 for equal values, NaN included, and infinite if they differ and one is not finite.
double gap_between(double a, double b) noexcept {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : endless;
}

struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

bool is_within(double gap, double size, Tolerance tolerance) noexcept {
  return gap == 0 || (gap < endless && gap <= tolerance.atol + (tolerance.rtol * std::abs(size)));
}

/// A complex tensor is compared part by part.
DType part_of(DType dtype) noexcept {
  if (dtype == DType::complex32) return DType::float16;
  if (dtype == DType::complex64) return DType::float32;
  return dtype == DType::complex128 ? DType::float64 : dtype;
}

std::string index_text(std::size_t element, std::span<const std::int64_t> shape) {
  std::vector<std::int64_t> index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = static_cast<std::int64_t>(element % static_cast<std::size_t>(shape[axis]));
    element /= static_cast<std::size_t>(shape[axis]);
  }
  return format_shape(index);
}

/// With as many digits as tell them apart.
std::string against(double a, double b) {
  for (const int digits : {5, 9}) {
    const std::string first = fmt::format("{:.{}g}", a, digits);
    const std::string second = fmt::format("{:.{}g}", b, digits);
    if (first != second) return first + " against " + second;
  }
  return fmt::format("{} against {}", a, b);
}

/// From the two norms and that of the difference.
PairError error_of(double norm_a, double norm_b, double distance, double count) {
  PairError error{.rms = count > 0 ? norm_a / std::sqrt(count) : 0};
  if (distance == 0) return error;
  error.relative = distance < endless ? distance / norm_a : endless;
  // The law of cosines, in a form that keeps its digits when the two are close.
  const double apart = std::abs(norm_a - norm_b);
  const double shortfall = (distance - apart) / norm_a * (distance + apart) / norm_b / 2;
  error.cosine = std::isfinite(shortfall) ? std::clamp(1 - shortfall, -1.0, 1.0) : not_known;
  return error;
}

PairError mismatch(std::string message) {
  return {.relative = endless,
          .cosine = not_known,
          .max_abs = not_known,
          .difference = std::move(message)};
}

/// Dense tensors of one shape, in any dtypes.
PairError compare_tensors(const Record& a, const Record& b, Tolerance tolerance) {
  const DType type_a = part_of(a.dtype);
  const DType type_b = part_of(b.dtype);
  const std::size_t size_a = element_size(type_a);
  const std::size_t size_b = element_size(type_b);
  const std::size_t count = a.bytes.size() / size_a;
  if (count != b.bytes.size() / size_b) {
    return mismatch(fmt::format("{} against {}", to_string(a.dtype), to_string(b.dtype)));
  }
  if (a.dtype == b.dtype && std::ranges::equal(a.bytes, b.bytes))
    return {.rms = compute_stats(a.view()).rms()};
  // A double does not show every change in these.
  const bool exact = a.dtype == b.dtype && (a.dtype == DType::int64 || a.dtype == DType::uint64 ||
                                            a.dtype == DType::float4_e2m1fn_x2);
  const bool integers = !is_float(a.dtype) && !is_float(b.dtype);

  std::array<double, 1024> values_a{};
  std::array<double, 1024> values_b{};
  double squares_a = 0;
  double squares_b = 0;
  double squared_gaps = 0;
  double widest = 0;
  std::size_t differing = 0;
  std::tuple<double, std::size_t, double, double> worst{-1, 0, 0, 0};
  for (std::size_t start = 0; start < count; start += values_a.size()) {
    const std::size_t length = std::min(values_a.size(), count - start);
    const std::byte* bytes_a = a.bytes.data() + (start * size_a);
    const std::byte* bytes_b = b.bytes.data() + (start * size_b);
    widen(type_a, bytes_a, std::span(values_a).first(length));
    widen(type_b, bytes_b, std::span(values_b).first(length));
    for (std::size_t i = 0; i < length; ++i) {
      const double gap = gap_between(values_a[i], values_b[i]);
      if (std::isfinite(values_a[i])) squares_a += values_a[i] * values_a[i];
      if (std::isfinite(values_b[i])) squares_b += values_b[i] * values_b[i];
      squared_gaps += gap * gap;
      widest = std::max(widest, gap);
      const bool agree =
          exact ? std::memcmp(bytes_a + (i * size_a), bytes_b + (i * size_b), size_a) == 0
                : (integers ? gap == 0 : is_within(gap, values_b[i], tolerance));
      if (agree) continue;
      ++differing;
      if (gap > std::get<0>(worst)) worst = {gap, start + i, values_a[i], values_b[i]};
    }
  }
  PairError error = error_of(std::sqrt(squares_a), std::sqrt(squares_b), std::sqrt(squared_gaps),
                             static_cast<double>(count));
  error.max_abs = widest;
  if (differing == 0) return error;
  const auto [gap, place, value_a, value_b] = worst;
  error.difference = fmt::format("{} of {} values differ, most at {}: {}", differing, count,
                                 index_text(place / (element_size(a.dtype) / size_a), a.shape),
                                 against(value_a, value_b));
  return error;
}

PairError compare_numbers(double a, double b, std::optional<Tolerance> tolerance) {
  const double gap = gap_between(a, b);
  PairError error = error_of(std::abs(a), std::abs(b), gap, 1);
  error.max_abs = gap;
  if (tolerance && !is_within(gap, b, *tolerance)) error.difference = against(a, b);
  return error;
}

PairError compare_fingerprints(const Fingerprint& a, const Fingerprint& b, bool same_dtype,
                               Tolerance tolerance) {
  const auto count = static_cast<double>(a.count);
  const bool same_bits = same_dtype && a.hash == b.hash;
  const double distance = same_bits ? 0 : a.distance(b);
  PairError error = error_of(a.norm, b.norm, distance, count);
  // A fingerprint cannot vouch for each value, so only tolerances that were loosened apply to it.
  const DiffOptions usual{.patterns = {}};
  const bool loosened = tolerance.rtol > usual.rtol || tolerance.atol > usual.atol;
  if (a.nonfinite != b.nonfinite) {
    error = mismatch(fmt::format("{} values are non-finite, against {}", a.nonfinite, b.nonfinite));
  } else if (!same_bits && ((same_dtype && !loosened) ||
                            !is_within(distance / std::sqrt(count), error.rms, tolerance))) {
    error.difference =
        fmt::format("its bits differ, with a relative error of about {:.2g}", error.relative);
  }
  error.compared = fingerprint_reducer.kind;
  error.estimated = !same_bits;
  if (!same_bits) error.max_abs = not_known;
  return error;
}

/// Finds no difference where comparing the tensors would find none.
std::optional<std::string> stats_difference(const Stats& a, const Stats& b, Tolerance tolerance) {
  for (const auto& [word, member] :
       {std::pair("NaN", &Stats::nan), std::pair("+inf", &Stats::posinf),
        std::pair("-inf", &Stats::neginf)}) {
    if (a.*member != b.*member) {
      return fmt::format("{} values are {}, against {}", a.*member, word, b.*member);
    }
  }
  for (const auto& [word, member] :
       {std::pair("max", &Stats::max), std::pair("min", &Stats::min)}) {
    const double size = std::max(std::abs(a.*member), std::abs(b.*member));
    if (!is_within(gap_between(a.*member, b.*member), size, tolerance)) {
      return fmt::format("its {} is {}", word, against(a.*member, b.*member));
    }
  }
  // Against the values' size, since a mean may be near zero. The same values in another layout
  // are summed in another order, which the slack allows for.
  const Tolerance sums{std::max(tolerance.rtol, 1e-6), tolerance.atol};
  for (const auto& [word, member] :
       {std::pair("mean", &Stats::mean), std::pair("std", &Stats::std)}) {
    if (!is_within(gap_between(a.*member, b.*member), b.rms(), sums)) {
      return fmt::format("its {} is {}", word, against(a.*member, b.*member));
    }
  }
  return std::nullopt;
}

/// Two tensors are at least as far apart as their means, deviations and extremes.
PairError compare_stats(const Stats& a, const Stats& b, std::optional<Tolerance> tolerance) {
  const double mean_gap = gap_between(a.mean, b.mean);
  const double std_gap = gap_between(a.std, b.std);
  const bool same_counts = a.nan == b.nan && a.posinf == b.posinf && a.neginf == b.neginf;
  const double distance =
      same_counts ? std::sqrt((mean_gap * mean_gap) + (std_gap * std_gap)) : endless;
  const double rms = a.rms();
  return {.relative = distance == 0 || distance == endless ? distance : distance / rms,
          .cosine = not_known,
          .max_abs = std::max(gap_between(a.min, b.min), gap_between(a.max, b.max)),
          .rms = rms,
          .compared = Kind::stats,
          .estimated = true,
          .difference = tolerance ? stats_difference(a, b, *tolerance) : std::nullopt};
}

/// What a fingerprint would tell of the same tensor.
Stats size_only(const Stats& stats) {
  return {.count = stats.count,
          .neginf = stats.nan + stats.posinf + stats.neginf,
          .mean = 0,
          .std = stats.rms()};
}

/// Its own, or one made of the whole tensor. A shard's would need the place of each value.
std::optional<Fingerprint> fingerprint_for(const Reader& reader, const StepTensor& tensor) {
  if (const SummaryArray* own = tensor.summary(fingerprint_reducer.kind))
    return fingerprint_of(*own);
  if (tensor.lossy || !tensor.attributes.empty()) return std::nullopt;
  const std::optional<Record> whole = tensor.load(reader);
  if (!whole || whole->sparse) return std::nullopt;
  return fingerprint_of(summarise(fingerprint_reducer, whole->view()));
}

bool is_real_float(DType dtype) noexcept { return is_float(dtype) && dtype <= DType::float64; }

}  // namespace

std::optional<PairError> PairComparer::compare(StepTensor& a, StepTensor& b, bool judges) const {
  const Tolerance tolerance{options_.rtol, options_.atol};
  const auto if_judged = judges ? std::optional(tolerance) : std::nullopt;
  if (!std::ranges::equal(a.shape, b.shape)) {
    PairError error = mismatch(
        fmt::format("its shape is {} against {}", format_shape(a.shape), format_shape(b.shape)));
    if (!a.whole || !b.whole) error.compared = Kind::stats;
    return error;
  }
  if (a.number && b.number && is_real_float(a.dtype) && is_real_float(b.dtype)) {
    return compare_numbers(*a.number, *b.number, if_judged);
  }
  const Kind print = fingerprint_reducer.kind;
  const bool has_print = a.summary(print) != nullptr || b.summary(print) != nullptr;
  // Reducers saw the tensor before any lossy compression.
  const bool lossy = a.lossy || b.lossy;
  if (a.whole && b.whole && !(lossy && (has_print || (a.stats && b.stats)))) {
    const auto tensor_a = a.load(a_);
    const auto tensor_b = b.load(b_);
    if (tensor_a && tensor_b && !tensor_a->sparse && !tensor_b->sparse) {
      PairError error = compare_tensors(*tensor_a, *tensor_b, tolerance);
      error.lossy = error.estimated = lossy;
      return error;
    }
  }
  if (has_print) {
    const auto print_a = fingerprint_for(a_, a);
    const auto print_b = fingerprint_for(b_, b);
    if (print_a && print_b)
      return compare_fingerprints(*print_a, *print_b, a.dtype == b.dtype, tolerance);
  }
  const std::optional<Stats>& stats_a = a.measure(a_);
  const std::optional<Stats>& stats_b = b.measure(b_);
  if (!stats_a || !stats_b) return std::nullopt;
  if (a.stats_from == b.stats_from) return compare_stats(*stats_a, *stats_b, if_judged);
  if (a.stats_from != print && b.stats_from != print) return std::nullopt;
  return compare_stats(size_only(*stats_a), size_only(*stats_b), if_judged);
}

}  // namespace tensortap::detail
