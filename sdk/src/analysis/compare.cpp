#include "analysis/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>

#include "tensortap/core/tensor_copy.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

constexpr double endless = std::numeric_limits<double>::infinity();

/// 0 for equal values, NaN included, and infinite if they differ and one is not finite.
double gap_between(double a, double b) noexcept {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : endless;
}

bool is_within(double gap, double size, const DiffOptions& options) noexcept {
  return gap == 0 || (gap < endless && gap <= options.atol + (options.rtol * std::abs(size)));
}

/// A complex tensor is compared part by part.
DType part_of(DType dtype) noexcept {
  if (dtype == DType::complex32) return DType::float16;
  if (dtype == DType::complex64) return DType::float32;
  return dtype == DType::complex128 ? DType::float64 : dtype;
}

std::string index_text(std::size_t element, const std::vector<std::int64_t>& shape) {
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

}  // namespace

std::optional<std::string> compare_tensors(const Record& a, const Record& b,
                                           const DiffOptions& options) {
  if (a.dtype == b.dtype && std::ranges::equal(a.bytes, b.bytes)) return std::nullopt;
  const DType type_a = part_of(a.dtype);
  const DType type_b = part_of(b.dtype);
  const std::size_t size_a = element_size(type_a);
  const std::size_t size_b = element_size(type_b);
  const std::size_t count = a.bytes.size() / size_a;
  if (count != b.bytes.size() / size_b) {
    return fmt::format("{} against {}", to_string(a.dtype), to_string(b.dtype));
  }
  // A double does not show every change in these.
  const bool exact = a.dtype == b.dtype && (a.dtype == DType::int64 || a.dtype == DType::uint64 ||
                                            a.dtype == DType::float4_e2m1fn_x2);
  const bool integers = a.dtype < DType::float16 && b.dtype < DType::float16;

  std::array<double, 1024> values_a{};
  std::array<double, 1024> values_b{};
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
      const bool agree =
          exact ? std::memcmp(bytes_a + (i * size_a), bytes_b + (i * size_b), size_a) == 0
                : (integers ? gap == 0 : is_within(gap, values_b[i], options));
      if (agree) continue;
      ++differing;
      if (gap > std::get<0>(worst)) worst = {gap, start + i, values_a[i], values_b[i]};
    }
  }
  if (differing == 0) return std::nullopt;
  const auto [gap, place, value_a, value_b] = worst;
  return fmt::format("{} of {} values differ, most at {}: {}", differing, count,
                     index_text(place / (element_size(a.dtype) / size_a), a.shape),
                     against(value_a, value_b));
}

std::optional<std::string> compare_numbers(double a, double b, const DiffOptions& options) {
  return is_within(gap_between(a, b), b, options) ? std::nullopt : std::optional(against(a, b));
}

std::optional<std::string> compare_stats(const Stats& a, const Stats& b,
                                         const DiffOptions& options) {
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
    if (!is_within(gap_between(a.*member, b.*member), size, options)) {
      return fmt::format("its {} is {}", word, against(a.*member, b.*member));
    }
  }
  // Against the values' size, since a mean may be near zero. The same values in another layout
  // are summed in another order, which the slack allows for.
  const DiffOptions sums{
      .rtol = std::max(options.rtol, 1e-6), .atol = options.atol, .patterns = {}};
  for (const auto& [word, member] :
       {std::pair("mean", &Stats::mean), std::pair("std", &Stats::std)}) {
    if (!is_within(gap_between(a.*member, b.*member), b.rms(), sums)) {
      return fmt::format("its {} is {}", word, against(a.*member, b.*member));
    }
  }
  return std::nullopt;
}

}  // namespace tensortap::detail
