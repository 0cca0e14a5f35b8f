#include "selective_grad/gradient_masks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "tensortap/core/tensor_copy.h"

namespace tensortap::detail {
namespace {

constexpr std::uint64_t block_elements = 512;  // whole words of the mask, and soon copied

/// Calls `visit(first, count, bytes)` on each block of the elements in row-major order.
template <typename Visit>
void for_each_block(const TensorView& tensor, const Visit& visit) {
  alignas(64) std::array<std::byte, block_elements * 16> block;  // NOLINT(*-member-init)
  const std::uint64_t total = tensor.element_count();
  const std::size_t size = element_size(tensor.dtype);
  for (std::uint64_t first = 0; first < total; first += block_elements) {
    const std::uint64_t count = std::min(block_elements, total - first);
    copy_row_major(tensor, first * size, std::span(block).first(count * size));
    visit(first, count, block.data());
  }
}

/// Calls `visit(index, magnitude)` on each element. NaN counts as the largest.
template <typename Visit>
void for_each_magnitude(const TensorView& tensor, const Visit& visit) {
  std::array<double, block_elements> values{};
  for_each_block(tensor, [&](std::uint64_t first, std::uint64_t count, const std::byte* bytes) {
    widen(tensor.dtype, bytes, std::span(values).first(count));
    for (std::uint64_t index = 0; index < count; ++index) {
      const double value = values[index];
      visit(first + index,
            std::isnan(value) ? std::numeric_limits<double>::infinity() : std::abs(value));
    }
  });
}

std::uint64_t share_of(std::uint64_t size, double fraction) noexcept {
  const auto rounded =
      static_cast<std::uint64_t>(std::llround(static_cast<double>(size) * fraction));
  return std::min(std::max<std::uint64_t>(rounded, 1), size);
}

}  // namespace

Mask::Mask(std::span<const std::int64_t> shape)
    : shape_(shape.begin(), shape.end()),
      size_(TensorView{.shape = shape}.element_count()),
      words_((size_ + 63) / 64) {}

void Mask::choose(std::uint64_t index) noexcept {
  words_[index / 64] |= std::uint64_t{1} << (index % 64);
  ++chosen_;
}

Mask Mask::random(std::string_view name, std::span<const std::int64_t> shape, double fraction) {
  Mask mask(shape);
  const std::vector<unsigned char> letters(name.begin(), name.end());
  std::seed_seq seed(letters.begin(), letters.end());
  std::mt19937_64 random(seed);
  const std::uint64_t wanted = share_of(mask.size_, fraction);
  // Selection sampling. The standard's distributions differ between libraries; its engines do not.
  for (std::uint64_t index = 0; mask.chosen_ < wanted; ++index) {
    if (random() % (mask.size_ - index) < wanted - mask.chosen_) mask.choose(index);
  }
  return mask;
}

Mask Mask::from_weights(const TensorView& weights, const SelectiveGradRule& rule) {
  Mask mask(weights.shape);
  double threshold = 0;
  std::uint64_t ties = 0;  // how many that equal the threshold are chosen: the first ones
  if (rule.init_method == MaskMethod::topk && mask.size_ > 0) {
    std::vector<double> magnitudes(mask.size_);
    for_each_magnitude(weights,
                       [&](std::uint64_t index, double value) { magnitudes[index] = value; });
    const auto last =
        magnitudes.begin() + static_cast<std::ptrdiff_t>(share_of(mask.size_, rule.fraction) - 1);
    std::ranges::nth_element(magnitudes, last, std::greater());
    threshold = *last;
    ties = static_cast<std::uint64_t>(std::count(magnitudes.begin(), last + 1, threshold));
  }
  for_each_magnitude(weights, [&](std::uint64_t index, double value) {
    const bool tie = value == threshold && ties > 0;
    if (tie) --ties;
    if (tie || value > threshold) mask.choose(index);
  });
  return mask;
}

bool Mask::fits(const TensorView& tensor) const noexcept {
  return std::ranges::equal(tensor.shape, shape_);
}

std::vector<std::uint8_t> Mask::as_booleans() const {
  std::vector<std::uint8_t> booleans(size_);
  for (std::uint64_t index = 0; index < size_; ++index) {
    booleans[index] = (words_[index / 64] >> (index % 64)) & 1U;
  }
  return booleans;
}

void Mask::gather(const TensorView& tensor, std::vector<std::byte>& out) const {
  const std::size_t size = element_size(tensor.dtype);
  out.resize(chosen_ * size);
  std::byte* next = out.data();
  for_each_block(tensor, [&](std::uint64_t first, std::uint64_t count, const std::byte* bytes) {
    for (std::uint64_t base = 0; base < count; base += 64) {
      for (std::uint64_t left = words_[(first + base) / 64]; left != 0; left &= left - 1) {
        std::memcpy(next, bytes + ((base + static_cast<unsigned>(std::countr_zero(left))) * size),
                    size);
        next += size;
      }
    }
  });
}

GradientMasks::Entry* GradientMasks::look_up(const Site& gradient, const SelectiveGradRule& rule) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find({&gradient, rule.init_method, rule.fraction});
  return found == entries_.end() ? nullptr : &found->second;
}

GradientMasks::Entry* GradientMasks::add(const Site& gradient, const SelectiveGradRule& rule,
                                         Mask&& mask) {
  const std::scoped_lock lock(mutex_);
  return &entries_.try_emplace({&gradient, rule.init_method, rule.fraction}, std::move(mask))
              .first->second;
}

bool GradientMasks::needs_weights(const Site& gradient, const SelectiveGradRule& rule) {
  return rule.init_method != MaskMethod::random && look_up(gradient, rule) == nullptr;
}

void GradientMasks::give_weights(const Site& gradient, const SelectiveGradRule& rule,
                                 const TensorView& weights) {
  if (needs_weights(gradient, rule)) add(gradient, rule, Mask::from_weights(weights, rule));
}

GradientMasks::Entry* GradientMasks::find(const Site& gradient, const SelectiveGradRule& rule,
                                          const TensorView& values) {
  if (values.element_count() < 2 || (rule.param_filter.empty() && values.shape.size() < 2)) {
    return nullptr;
  }
  Entry* entry = look_up(gradient, rule);
  if (entry == nullptr && rule.init_method == MaskMethod::random) {
    entry = add(gradient, rule, Mask::random(gradient.name, values.shape, rule.fraction));
  }
  return entry != nullptr && entry->mask.fits(values) ? entry : nullptr;
}

}  // namespace tensortap::detail
