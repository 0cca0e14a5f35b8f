#include "tensortap/core/tensor_role.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <utility>

namespace tensortap::detail {
namespace {

constexpr auto families = std::to_array<std::pair<std::string_view, Family>>({
    {"input/", Family::input},
    {"act/", Family::act},
    {"op/", Family::op},
    {"attention/", Family::attention},
    {"act_grad/", Family::act_grad},
    {"op_grad/", Family::op_grad},
    {"input_grad/", Family::input_grad},
    {"grad/", Family::grad},
    {"final_grad/", Family::final_grad},
    {"param/", Family::param},
    {"buffer/", Family::buffer},
    {"optim/", Family::optim},
    {"update/", Family::update},
    {"staleness/", Family::staleness},
});

constexpr bool is_capital(char c) noexcept { return c >= 'A' && c <= 'Z'; }
constexpr bool is_small_letter(char c) noexcept { return c >= 'a' && c <= 'z'; }
constexpr char small_letter(char c) noexcept {
  return is_capital(c) ? static_cast<char>(c - 'A' + 'a') : c;
}

/// Removes the next word from `text` and gives it, or nothing at the end. "CELoss" is two.
std::string_view take_word(std::string_view& text) noexcept {
  while (!text.empty() && !is_small_letter(small_letter(text[0]))) text.remove_prefix(1);
  std::size_t end = 0;
  while (end < text.size() && is_capital(text[end])) ++end;
  if (end > 1 && end < text.size() && is_small_letter(text[end])) {
    --end;
  } else {
    while (end < text.size() && is_small_letter(text[end])) ++end;
  }
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end);
  return word;
}

using Words = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view word, Words words) noexcept {
  return std::ranges::any_of(words, [&](std::string_view known) {
    return std::ranges::equal(word, known, {}, small_letter);
  });
}

bool has_any_word(std::string_view name, Words words) noexcept {
  for (std::string_view word = take_word(name); !word.empty(); word = take_word(name)) {
    if (is_one_of(word, words)) return true;
  }
  return false;
}

Family family_of_logged(std::string_view name) noexcept {
  if (name == scaler_scale || name == scaler_skipped) return Family::scaler;
  const bool grad = has_any_word(name, {"grad", "grads", "gradient", "gradients"});
  const bool norm = has_any_word(name, {"norm", "norms", "gnorm", "gradnorm"});
  const bool factor = has_any_word(name, {"scale", "scaler", "weight", "coef", "coefficient"});
  if (has_any_word(name, {"loss", "losses"}) && !(grad && norm)) {
    return factor ? Family::other : Family::loss;
  }
  if (norm || (grad && !factor) || name.ends_with("/__all__")) return Family::grad_norm;
  const bool rate = has_word(name, "lr") || (has_word(name, "learning") && has_word(name, "rate"));
  return rate ? Family::learning_rate : Family::other;
}

}  // namespace

bool has_word(std::string_view name, std::string_view word) noexcept {
  return has_any_word(name, {word});
}

TensorRole role_of(std::string_view name) noexcept {
  for (std::size_t start = 0;; ++start) {
    const std::string_view rest = name.substr(start);
    for (const auto& [word, family] : families) {
      if (!rest.starts_with(word)) continue;
      const std::string_view path = rest.substr(word.size());
      const std::size_t colon = std::min(path.find(':'), path.size());
      const bool has_part = colon < path.size();
      // A listener's always has one, so "attention/entropy" is a name that somebody logged.
      if (family == Family::attention && !has_part) continue;
      return {family, name.substr(0, start), path.substr(0, colon),
              has_part ? path.substr(colon + 1) : std::string_view()};
    }
    start = name.find('/', start);
    if (start == std::string_view::npos) return {.family = family_of_logged(name), .owner = name};
  }
}

bool is_loss(std::string_view name, std::span<const std::int64_t> shape) noexcept {
  const TensorRole role = role_of(name);
  if (role.family != Family::act) return role.family == Family::loss;
  if (!role.prefix.empty() || !(shape.empty() || (shape.size() == 1 && shape[0] == 1))) {
    return false;
  }
  const bool first_output = role.part.empty() || role.part == "0";
  return family_of_logged(name) == Family::loss ||
         (role.owner == root_module && first_output && shape.empty());
}

bool is_training_loss(std::string_view name, std::string_view mode) noexcept {
  for (std::string_view word = take_word(name); !word.empty(); word = take_word(name)) {
    if (!is_one_of(word, {"loss", "act", "root", "train", "training", "total", "lm", "step"})) {
      return false;
    }
  }
  return mode == "train";
}

Stats stats_of_number(double number) noexcept {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (number == infinity) return {.count = 1, .posinf = 1};
  if (number == -infinity) return {.count = 1, .neginf = 1};
  if (std::isnan(number)) return {.count = 1, .nan = 1};
  const std::uint64_t zero = number == 0 ? 1 : 0;
  return {.count = 1, .zero = zero, .min = number, .max = number, .mean = number, .std = 0};
}

}  // namespace tensortap::detail
