#include "tensortap/core/tensor_role.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "tensortap/core/small_float.h"

namespace tensortap::detail {
namespace {

constexpr auto families = std::to_array<std::pair<std::string_view, Family>>({
    {"input/", Family::input},
    {"act/", Family::act},
    {"act_grad/", Family::act_grad},
    {"grad/", Family::grad},
    {"param/", Family::param},
    {"buffer/", Family::buffer},
    {"optim/", Family::optim},
});

/// `word` is in lower case.
bool mentions(std::string_view name, std::string_view word) noexcept {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c; };
  return !std::ranges::search(name, word, {}, lower).empty();
}

Family family_of_logged(std::string_view name) noexcept {
  if (name == scaler_scale || name == scaler_skipped) return Family::scaler;
  if (mentions(name, "grad") || mentions(name, "norm") || name.ends_with("/__all__")) {
    return Family::grad_norm;
  }
  return mentions(name, "loss") && !mentions(name, "scale") ? Family::loss : Family::other;
}

}  // namespace

TensorRole role_of(std::string_view name) noexcept {
  for (std::size_t start = 0;; ++start) {
    const std::string_view rest = name.substr(start);
    for (const auto& [word, family] : families) {
      if (!rest.starts_with(word)) continue;
      const std::string_view path = rest.substr(word.size());
      return {family, name.substr(0, start), path.substr(0, path.find(':'))};
    }
    start = name.find('/', start);
    if (start == std::string_view::npos) return {family_of_logged(name), {}, name};
  }
}

bool is_named_like_mask(std::string_view name, Family family) noexcept {
  // By the last part alone, since a model called masked_lm is no mask.
  const std::string_view last = name.substr(name.find_last_of("./:") + 1);
  return (mentions(last, "mask") && !mentions(last, "masked")) ||
         (family == Family::input && mentions(last, "softmax"));
}

Finiteness finiteness_of(std::string_view name, Family family, const Stats& stats) noexcept {
  if (!has_nonfinite(stats)) return Finiteness::finite;
  if (stats.nan > 0) return Finiteness::broken;
  // The best value so far starts as an infinity, and so do an observer's bounds.
  if (family == Family::buffer || (stats.count == 1 && mentions(name, "best"))) {
    return Finiteness::maybe_mask;
  }
  const bool could_mask =
      family == Family::input || family == Family::act || family == Family::other;
  if (!could_mask || stats.posinf > 0 || stats.count == 1) return Finiteness::broken;
  const bool additive = stats.zero > 0 && stats.zero + stats.neginf == stats.count;
  return additive || is_named_like_mask(name, family) ? Finiteness::mask : Finiteness::maybe_mask;
}

std::optional<double> overflow_limit(DType dtype) noexcept {
  if (dtype == DType::float16) return float16_value(0x7BFF);
  if (dtype == DType::bfloat16) return bfloat16_value(0x7F7F);
  if (dtype == DType::float32) return std::numeric_limits<float>::max();
  return std::nullopt;
}

Stats stats_of_number(double number) noexcept {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (number == infinity) return {.count = 1, .posinf = 1};
  if (number == -infinity) return {.count = 1, .neginf = 1};
  if (std::isnan(number)) return {.count = 1, .nan = 1};
  const std::uint64_t zero = number == 0 ? 1 : 0;
  return {.count = 1, .zero = zero, .min = number, .max = number, .mean = number, .std = 0};
}

std::string describe_nonfinite(const Stats& stats) {
  std::string text;
  for (const auto& [count, word] : {std::pair(stats.nan, "NaN"), std::pair(stats.posinf, "+inf"),
                                    std::pair(stats.neginf, "-inf")}) {
    if (count == 0) continue;
    if (count == stats.count) return fmt::format("is {}{}", count == 1 ? "" : "all ", word);
    text += fmt::format("{}{} {}", text.empty() ? "" : " and ", count, word);
  }
  return fmt::format("has {} among {} values", text, stats.count);
}

}  // namespace tensortap::detail
