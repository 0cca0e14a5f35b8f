#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensortap/histogram.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

struct ValueBlock;

/// A histogram in the making. Reuse one to keep allocation off the hot path. One thread at a time.
class BinCounts {
 public:
  BinCounts();
  BinCounts(BinCounts&&) noexcept;
  BinCounts& operator=(BinCounts&&) noexcept;
  ~BinCounts();

  void add(const TensorView& tensor);
  /// Each value counts `weight` times. Needs DefaultFloatMode.
  void add(const ValueBlock& block, std::uint64_t weight);
  void add(const BinCounts& other);
  void add_zeros(std::uint64_t count);
  void add_nonfinite(std::uint64_t nan, std::uint64_t posinf, std::uint64_t neginf);
  /// `magnitude` is the bin's number without its sign.
  void add_to_bin(bool negative, std::uint32_t magnitude, std::uint64_t count);
  /// Adds what `encode` wrote. Throws DamageError if it is malformed.
  void add_encoded(std::span<const std::byte> payload);
  void clear() noexcept;

  /// Replaces `payload` with a histogram record's bytes, which state their own resolution.
  void encode(std::vector<std::byte>& payload) const;
  /// The most that `encode` gives for `values` values, in `bins` bins at most.
  static std::size_t most_bytes(std::size_t bins, std::uint64_t values) noexcept;
  [[nodiscard]] Histogram histogram() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensortap::detail
