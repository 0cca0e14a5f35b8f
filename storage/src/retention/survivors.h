#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "tensortap/core/bin_counts.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {

/// The steps that thinning keeps. Of each name's: the first and the last; from every 16 the first,
/// the lowest, the highest, the first with a NaN and the first with an infinity; and where it
/// stopped being finite for good, with the step before. The first step at which any name is not
/// finite stays whole. A step stays or goes with all its calls, which must merge as before.
class Survivors {
 public:
  /// Takes every row, in order. Throws DamageError.
  void add(const Segment& segment, const Row& row, std::uint64_t number);
  void choose();
  [[nodiscard]] bool has(Series series, const Row& row) const;

 private:
  struct Step {
    std::int64_t step = 0;
    double low = std::numeric_limits<double>::infinity();
    double high = -std::numeric_limits<double>::infinity();
    std::uint8_t marks = 0;
    bool keep = false;

    void include(const Step& other);
  };
  using Key = std::tuple<std::uint32_t, std::uint32_t, Kind>;  // name, mode

  Step measure_histogram(std::span<const std::byte> payload);
  static Step measure_summary(Kind kind, std::span<const std::byte> payload);
  static void merge_calls(std::vector<Step>& steps);
  static void mark(std::span<Step> steps);

  std::map<Key, std::vector<Step>> steps_;
  struct Parts {
    Key key;
    std::int64_t step = 0;
    std::vector<std::byte> bytes{};
  };
  std::map<std::uint64_t, Parts> unfinished_;  // by seq
  BinCounts bins_;
};

}  // namespace tensortap::detail
