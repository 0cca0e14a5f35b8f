#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "routing/site.h"
#include "tensortap/settings/settings.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// Which elements of a gradient are stored, a bit each, in row-major order.
class Mask {
 public:
  /// The same for one name and shape in every run and on every rank.
  static Mask random(std::string_view name, std::span<const std::int64_t> shape, double fraction);
  static Mask from_weights(const TensorView& weights, const SelectiveGradRule& rule);

  [[nodiscard]] bool fits(const TensorView& tensor) const noexcept;
  /// A byte for each element, 0 or 1.
  [[nodiscard]] std::vector<std::uint8_t> as_booleans() const;
  /// Replaces `out` with the chosen elements of a tensor that `fits`.
  void gather(const TensorView& tensor, std::vector<std::byte>& out) const;

 private:
  explicit Mask(std::span<const std::int64_t> shape);
  void choose(std::uint64_t index) noexcept;

  std::vector<std::int64_t> shape_;
  std::uint64_t size_;
  std::uint64_t chosen_ = 0;
  std::vector<std::uint64_t> words_;
};

/// Keeps each gradient's Mask, which is made once. Any thread may call it.
class GradientMasks {
 public:
  struct Entry {
    explicit Entry(Mask made) : mask(std::move(made)) {}

    Mask mask;
    /// What its records carry, once the mask itself is recorded.
    std::atomic<std::uint32_t> attributes_id = 0;
  };

  [[nodiscard]] bool needs_weights(const Site& gradient, const SelectiveGradRule& rule);
  void give_weights(const Site& gradient, const SelectiveGradRule& rule, const TensorView& weights);

  /// Null if `values` is to be stored whole. The entry stays for good.
  Entry* find(const Site& gradient, const SelectiveGradRule& rule, const TensorView& values);

 private:
  using Key = std::tuple<const Site*, MaskMethod, double>;

  Entry* look_up(const Site& gradient, const SelectiveGradRule& rule);
  Entry* add(const Site& gradient, const SelectiveGradRule& rule, Mask&& mask);

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace tensortap::detail
