#include "tensortap/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "core/each_target.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

using Limits = std::numeric_limits<double>;
using Bytes = std::vector<std::byte>;

template <typename T>
BinCounts counts_of(const std::vector<T>& values, DType dtype = dtype_of<T>()) {
  const auto count = static_cast<std::int64_t>(values.size());
  BinCounts counts;
  counts.add({values.data(), dtype, {&count, 1}});
  return counts;
}

Bytes payload_of(const BinCounts& counts) {
  Bytes payload(3);
  counts.encode(payload);
  return payload;
}

Bytes bytes(std::initializer_list<unsigned char> numbers) {
  const auto view = std::as_bytes(std::span(numbers.begin(), numbers.size()));
  return {view.begin(), view.end()};
}

/// Counts again by searching the edges, as `numpy.histogram` does.
template <typename T>
void check(const std::vector<T>& elements, DType dtype = dtype_of<T>()) {
  const Histogram actual = counts_of(elements, dtype).histogram();
  const std::vector<double>& edges = actual.edges;
  ASSERT_EQ(edges.size(), actual.counts.size() + 1);
  ASSERT_EQ(std::adjacent_find(edges.begin(), edges.end(), std::greater_equal()), edges.end());
  std::vector<double> values(elements.size());
  widen(dtype, elements.data(), values);
  Histogram expected{edges, std::vector<std::uint64_t>(actual.counts.size())};
  for (const double value : values) {
    if (std::isnan(value)) {
      ++expected.nan;
    } else if (std::isinf(value)) {
      ++(value > 0 ? expected.posinf : expected.neginf);
    } else {
      const double* above = std::upper_bound(edges.data(), &edges.back(), value);
      ASSERT_TRUE(above != edges.data() && value <= edges.back()) << value;
      ++expected.counts[above - edges.data() - 1];
      const double widest =
          value == 0 ? Limits::denorm_min() : std::max(std::abs(value), Limits::min()) / 16;
      ASSERT_LE(above[0] - above[-1], widest) << value;
    }
  }
  EXPECT_EQ(actual.counts, expected.counts);
  EXPECT_EQ((std::array{actual.nan, actual.posinf, actual.neginf}),
            (std::array{expected.nan, expected.posinf, expected.neginf}));
}

class Bins : public testing::EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, Bins, ::testing::ValuesIn(Bins::targets()), Bins::name);

TEST_P(Bins, EveryHalfPrecisionValueLiesInANarrowBin) {
  std::vector<std::uint16_t> patterns(65536);
  std::iota(patterns.begin(), patterns.end(), 0);
  check(patterns, DType::bfloat16);
  check(patterns, DType::float16);
}

TEST_P(Bins, FloatsFallWhereTheSameDoublesDo) {
  std::mt19937 random(5);
  std::normal_distribution<float> normal;
  for (const std::size_t count : {1, 15, 17, 100, 5003}) {
    std::vector<float> values(count);
    for (float& value : values) value = random() % 3 == 0 ? -0.0F : normal(random);
    for (const float extreme : {-1.0F, -0x1p-126F, 3.4e38F, -1e-45F}) {
      values[random() % count] = extreme;
      check(values);
      EXPECT_EQ(payload_of(counts_of(values)),
                payload_of(counts_of(std::vector<double>(values.begin(), values.end()))));
    }
  }
}

TEST(Histogram, CoversEveryDouble) {
  std::mt19937_64 random(6);
  std::vector<double> values = {
      Limits::max(),      Limits::lowest(),   Limits::denorm_min(), -Limits::denorm_min(), 0,
      Limits::infinity(), -Limits::infinity()};
  check(values);
  while (values.size() < 5000) values.push_back(std::bit_cast<double>(random()));
  check(values);
}

TEST(Histogram, StoredBytesNeverChange) {
  const BinCounts counts = counts_of(std::vector{1.0, 1.0, 1.07, 0.0, -1.0, Limits::infinity()});
  EXPECT_EQ(payload_of(counts),
            bytes({1, 4, 0, 1, 0, 1, 0xF0, 0x7F, 2, 0, 1, 0xFD, 0xFF, 0x01, 1}));
  const Histogram histogram = counts.histogram();
  EXPECT_EQ(histogram.edges,
            (std::vector<double>{-1, -0.96875, 0, Limits::denorm_min(), 1, 1.0625, 1.125}));
  EXPECT_EQ(histogram.counts, (std::vector<std::uint64_t>{1, 0, 1, 0, 2, 1}));
}

TEST(Histogram, MergesAndClears) {
  BinCounts merged = counts_of(std::vector{7.0F, 0.0F, 1.0F});
  merged.clear();
  EXPECT_TRUE(merged.histogram().edges.empty());
  merged.add_encoded(payload_of(counts_of(std::vector{1.0, Limits::quiet_NaN(), 0.0})));
  merged.add_zeros(1);
  const std::array values = {0.0F, -7.0F, 1.0F};
  const std::array<std::int64_t, 2> shape = {2, 3};
  const std::array<std::int64_t, 2> expanded = {0, 1};
  merged.add({values.data(), DType::float32, shape, expanded});
  EXPECT_EQ(
      payload_of(merged),
      payload_of(counts_of(std::vector<double>{1, 1, 1, 0, 0, 0, 0, -7, -7, Limits::quiet_NaN()})));
}

TEST(Histogram, ADamagedPayloadAddsNothing) {
  BinCounts counts;
  for (const Bytes& payload :
       {bytes({}), bytes({2, 4, 0, 0, 0, 0}), bytes({1, 5, 0, 0, 0, 0}), bytes({1, 4, 0, 0, 0}),
        bytes({1, 4, 1, 1, 1, 1, 9, 9, 9}), bytes({1, 4, 0, 0, 0, 0, 0xF0, 0xFF, 0x01, 1}),
        bytes({1, 4, 0, 0, 0, 0, 0x80, 0x80, 0x04, 1}),
        bytes({1, 4, 0, 0, 0, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 2})}) {
    EXPECT_THROW(counts.add_encoded(payload), DamageError);
  }
  EXPECT_EQ(payload_of(counts), payload_of(BinCounts()));
}

TEST(Histogram, QuantilesLieWithinABinOfTheTruth) {
  std::vector<int> values(2001);
  std::iota(values.begin(), values.end(), -1000);
  const Histogram histogram = counts_of(values).histogram();
  for (const double q : {0.0, 0.01, 0.25, 0.5, 0.9, 1.0}) {
    const double exact = 2000 * q - 1000;
    EXPECT_NEAR(histogram.quantile(q), exact, std::abs(exact) / 16) << q;
  }
  EXPECT_TRUE(std::isnan(Histogram().quantile(0.5)));
  for (const double q : {-0.1, 50.0, Limits::quiet_NaN()})
    EXPECT_THROW((void)histogram.quantile(q), BadValueError);
}

}  // namespace
}  // namespace tensortap::detail
