#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/block_stats.h"
#include "kernels/value_blocks.h"
#include "tensortap/core/reduce.h"

namespace tensortap::detail {

/// One reading of a tensor, which all the jobs share.
struct Pass {
  const ReduceInput& input;
  /// If a job needs positions: the tensor's dimensions from the slowest to the fastest.
  std::span<const std::size_t> order;
};

/// The next values of a Pass.
class Block {
 public:
  Block(ValueBlock block, const std::byte* elements, std::int64_t position, std::uint64_t times,
        bool& expect_non_finite) noexcept
      : values(block),
        bits(elements),
        first(position),
        weight(times),
        expect_non_finite_(expect_non_finite) {}

  const ValueBlock values;
  const std::byte* const bits;  ///< the elements in the tensor's own dtype
  const std::int64_t first;     ///< how many elements of the pass came before
  const std::uint64_t weight;   ///< how often each value counts; 1 if a job needs positions

  /// Of `values`, counted once each. Worked out for the first reducer that asks.
  const Stats& stats() noexcept {
    if (!stats_) stats_ = block_stats(values, expect_non_finite_);
    return *stats_;
  }

 private:
  bool& expect_non_finite_;
  std::optional<Stats> stats_;
};

/// A reducer at work on one part of a tensor. It is used again for tensor after tensor.
class Accumulator {
 public:
  Accumulator() = default;
  Accumulator(const Accumulator&) = delete;
  Accumulator& operator=(const Accumulator&) = delete;
  virtual ~Accumulator() = default;

  /// Forgets the tensor before. Both arguments last until `finish`.
  virtual void begin(const Pass& pass, const ReduceJob& job) = 0;
  /// How many sets of sums it keeps. The more there are, the fewer parts are worth their merges.
  [[nodiscard]] virtual std::size_t breadth() const noexcept { return 1; }
  /// Runs under DefaultFloatMode, on any thread.
  virtual void add(Block& block) = 0;
  /// Takes in the next part, whose Accumulator is of the same class.
  virtual void merge(Accumulator& later) = 0;
  /// Replaces `payload` with the record's bytes.
  virtual void finish(std::vector<std::byte>& payload) = 0;
};

template <typename Derived>
std::unique_ptr<Accumulator> make_accumulator_of() {
  return std::make_unique<Derived>();
}

}  // namespace tensortap::detail
