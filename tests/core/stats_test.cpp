#include "tensortap/stats.h"

#include <array>
#include <cmath>
#include <cstring>

#include "core/each_target.h"
#include "core/random_view.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tensortap {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

template <typename T>
Stats stats_of(const std::vector<T>& values, DType dtype = dtype_of<T>()) {
  const auto count = static_cast<std::int64_t>(values.size());
  return compute_stats({values.data(), dtype, {&count, 1}});
}

/// Checks against two passes in long double, whose range holds the square of any double.
template <typename T>
void expect_stats(const Stats& actual, const std::vector<T>& values, DType dtype = DType::float64) {
  Stats counts{.count = values.size(), .min = infinity, .max = -infinity};
  long double sum = 0;
  long double finite = 0;
  for (const double value : values) {
    counts.nan += std::isnan(value) ? 1 : 0;
    counts.posinf += value == infinity ? 1 : 0;
    counts.neginf += value == -infinity ? 1 : 0;
    counts.zero += value == 0 ? 1 : 0;
    if (!std::isfinite(value)) continue;
    counts.min = std::min(counts.min, value);
    counts.max = std::max(counts.max, value);
    sum += value;
    ++finite;
  }
  const auto counts_of = [](const Stats& s) {
    return std::array{s.count, s.nan, s.posinf, s.neginf, s.zero};
  };
  ASSERT_EQ(counts_of(actual), counts_of(counts));
  if (finite == 0) {
    for (const double value :
         {actual.min, actual.max, actual.absmax(), actual.mean, actual.std, actual.rms()}) {
      EXPECT_TRUE(std::isnan(value));
    }
    EXPECT_EQ(actual.l2(), 0);
    return;
  }
  const long double mean = sum / finite;
  long double squares = 0;
  for (const double value : values) {
    if (std::isfinite(value)) squares += (value - mean) * (value - mean);
  }
  const auto deviation = static_cast<double>(std::sqrt(squares / finite));
  const auto rms = static_cast<double>(std::sqrt(squares / finite + mean * mean));
  const double floor = 8 * std::numeric_limits<double>::denorm_min() + 1e-16 * rms;
  EXPECT_EQ(actual.min, counts.min);
  EXPECT_EQ(actual.max, counts.max);
  // The bound that docs/internals/payloads.md gives for whole blocks of 16-bit floats.
  const bool grouped =
      (dtype == DType::bfloat16 || dtype == DType::float16) && values.size() >= 256;
  const double error = grouped ? 3e-6 : 1e-10;
  EXPECT_NEAR(actual.mean, static_cast<double>(mean),
              (grouped ? error : 1e-12) * deviation + 8 * floor);
  EXPECT_NEAR(actual.std, deviation, error * deviation + floor);
  EXPECT_NEAR(actual.rms(), rms, error * rms + floor);
}

template <typename T>
std::vector<T> uniform(std::size_t count, double centre, double radius) {
  std::mt19937 random(count);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(centre + radius * (random() * 0x1p-31 - 1));
  return values;
}

template <typename T>
void check(const std::vector<T>& values) {
  SCOPED_TRACE(std::to_string(values.size()) + " values");
  expect_stats(stats_of(values), values);
}

class Statistics : public testing::EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, Statistics, ::testing::ValuesIn(Statistics::targets()),
                         Statistics::name);

TEST_P(Statistics, EveryLengthAroundVectorsAndBlocks) {
  for (std::size_t count = 0; count < 70; ++count) check(uniform<float>(count, 0.5, 1));
  for (const std::size_t count : {2047, 2049, 4096, 4097, 9001}) {
    check(uniform<float>(count, 0.5, 1));
    check(uniform<double>(count, 0.5, 1));
  }
}

TEST_P(Statistics, ExtremeValuesNeitherOverflowNorCancel) {
  for (const std::size_t count : {3, 9001}) {
    check(uniform<float>(count, 0, 3.4e38));
    check(uniform<float>(count, 0, 1e-42));
    check(uniform<float>(count, 1e6, 0.2));
    check(uniform<double>(count, 1e6, 1e-2));
    for (const double radius : {1.79e308, 1e160, 1e-160, 1e-308, 1e-320})
      check(uniform<double>(count, 0, radius));
    check(uniform<double>(count, 1.7e308, 1e306));
  }
}

TEST_P(Statistics, AnOutlierMayComeFirstOrLast) {
  for (const std::size_t place : {0, 4096, 9000}) {
    auto floats = uniform<float>(9001, 1, 1e-3);
    floats[place] = 1e30F;
    check(floats);
    auto doubles = uniform<double>(9001, 0, 1e-300);
    doubles[place] = -1e300;
    check(doubles);
  }
}

TEST_P(Statistics, ConstantTensorsHaveNoSpread) {
  for (const double value : {0.0, 0.1, -1e-320, 1.7e308}) {
    const Stats stats = stats_of(std::vector<double>(9001, value));
    EXPECT_EQ(stats.mean, value);
    EXPECT_EQ(stats.std, 0);
    EXPECT_EQ(stats.rms(), std::abs(value));
  }
  EXPECT_EQ(stats_of(std::vector<float>(9001, 0.1F)).mean, 0.1F);
  EXPECT_EQ(stats_of(std::vector<float>(9001, 0.1F)).std, 0);
}

TEST_P(Statistics, NonFiniteValuesAreCountedApart) {
  for (const double odd : {not_a_number, infinity, -infinity}) {
    for (const std::size_t place : {0, 1, 37, 69}) {
      auto values = uniform<double>(70, 3, 1);
      values[place % 2] = values[50] = 0;
      values[place] = odd;
      check(values);
      check(std::vector<float>(values.begin(), values.end()));
    }
    check(std::vector<float>(5000, static_cast<float>(odd)));
    auto mostly = uniform<float>(13000, 3, 1);
    std::fill_n(mostly.begin(), 5000, static_cast<float>(odd));
    check(mostly);
  }
}

TEST_P(Statistics, EveryBitPatternOfTheNarrowTypes) {
  std::vector<std::uint16_t> patterns(65536);
  std::iota(patterns.begin(), patterns.end(), 0);
  for (auto number = static_cast<int>(DType::boolean);
       number < static_cast<int>(DType::float4_e2m1fn_x2); ++number) {
    const auto dtype = static_cast<DType>(number);
    SCOPED_TRACE(to_string(dtype));
    const std::int64_t count = element_size(dtype) == 2 ? 65536 : 2500;
    std::vector<double> values(count);
    detail::widen(dtype, patterns.data(), values);
    expect_stats(compute_stats({patterns.data(), dtype, {&count, 1}}), values, dtype);
  }
}

TEST_P(Statistics, FiniteHalvesOfEitherSignClusteredOrNot) {
  std::mt19937 random(2);
  for (unsigned round = 0; round < 96; ++round) {
    SCOPED_TRACE(round);
    const DType dtype = round % 2 == 0 ? DType::bfloat16 : DType::float16;
    const unsigned range = std::array{1U, 2U, 0x7C00U}.at(round % 3);
    const unsigned lowest = round % 5 == 0 ? 0 : random() % (0x7C01 - range);
    const unsigned negative_share = round / 6 % 3;  // none, half or all
    std::vector<std::uint16_t> halves(round % 7 == 0 ? 4500 : 1 + random() % 200);
    for (std::uint16_t& half : halves) {
      half = lowest + random() % range + (random() % 2 < negative_share ? 0x8000 : 0);
    }
    std::vector<double> values(halves.size());
    detail::widen(dtype, halves.data(), values);
    expect_stats(stats_of(halves, dtype), values, dtype);
  }
}

TEST_P(Statistics, WholeBlocksOfHalvesAtEveryScaleNeitherOverflowVanishNorCancel) {
  std::mt19937 random(4);
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    const unsigned octave = dtype == DType::bfloat16 ? 0x80 : 0x400;
    const unsigned infinite = dtype == DType::bfloat16 ? 0x7F80 : 0x7C00;
    for (unsigned lowest = 0; lowest + 4 * octave <= infinite; lowest += 0x400) {
      for (const unsigned range : {3U, octave, 4 * octave}) {
        SCOPED_TRACE(std::to_string(lowest) + " + " + std::to_string(range));
        std::vector<std::uint16_t> halves(4096);
        for (std::uint16_t& half : halves) half = lowest + random() % range;
        std::vector<double> values(halves.size());
        detail::widen(dtype, halves.data(), values);
        expect_stats(stats_of(halves, dtype), values, dtype);
      }
    }
  }
}

TEST_P(Statistics, AnyStridesAndAlignment) {
  std::mt19937 random(3);
  for (unsigned round = 0; round < 120; ++round) {
    SCOPED_TRACE(round);
    const testing::RandomView view(random, round % 10 == 0 ? 12000 : 200);
    auto storage = uniform<float>(view.storage, 1, 2);
    storage[random() % storage.size()] = round % 3 == 0 ? static_cast<float>(infinity) : 0;
    std::vector<float> values;
    values.reserve(view.places.size());
    for (const std::int64_t place : view.places) values.push_back(storage[place]);
    const std::size_t shift = round % 4 == 0 ? 1 : 0;
    std::vector<std::byte> bytes(shift + storage.size() * 4);
    std::memcpy(&bytes[shift], storage.data(), storage.size() * 4);
    expect_stats(
        compute_stats({&bytes[shift + view.origin * 4], DType::float32, view.shape, view.strides}),
        values);
  }
}

TEST(Stats, AnExpandedTensorCostsOnlyItsStorage) {
  const std::array values = {0.0F, 2.0F};
  const std::array<std::int64_t, 2> shape = {1LL << 50, 2};
  const std::array<std::int64_t, 2> strides = {0, 1};
  const Stats stats = compute_stats({values.data(), DType::float32, shape, strides});
  EXPECT_EQ(stats.count, 1ULL << 51U);
  EXPECT_EQ(stats.zero, 1ULL << 50U);
  EXPECT_EQ(stats.l2(), 0x1p26);
}

TEST(Stats, Float4CountsBothValuesOfAByte) {
  expect_stats(stats_of(std::vector<std::uint8_t>{0x1F, 0x40}, DType::float4_e2m1fn_x2),
               std::vector{-6.0, 0.5, 0.0, 2.0});
}

TEST(Stats, MergingPartsGivesTheWhole) {
  for (const double radius : {1.0, 1.7e308, 1e-310}) {
    auto values = uniform<double>(100, 0, radius);
    values[0] = not_a_number;
    values[99] = -infinity;
    for (const int cut : {0, 1, 2, 50, 99, 100}) {
      Stats stats = stats_of(std::vector(values.begin(), values.begin() + cut));
      stats.merge(stats_of(std::vector(values.begin() + cut, values.end())));
      expect_stats(stats, values);
      stats.merge(detail::stats_of_zeros(cut));
      auto padded = values;
      padded.resize(values.size() + cut);
      expect_stats(stats, padded);
    }
  }
}

#if defined(__x86_64__)
TEST(Stats, TheCallersFloatModeIsIgnoredAndKept) {
  const std::vector<float> values = {1e-44F, static_cast<float>(infinity), 3e-44F};
  const unsigned before = _mm_getcsr();
  const unsigned flushing_and_trapping = (before | 0x8040U) & ~0xBFU;
  _mm_setcsr(flushing_and_trapping);
  const Stats stats = stats_of(values);
  const unsigned after = _mm_getcsr();
  _mm_setcsr(before);
  EXPECT_EQ(after, flushing_and_trapping);
  expect_stats(stats, values);
}
#endif

TEST(Stats, FieldsReadByName) {
  const Stats stats = stats_of(std::vector{3.0, -4.0, infinity, 0.0, 0.0});
  std::vector<double> values;
  for (const auto& field : detail::stat_fields())
    values.push_back(detail::stat_field(field.name).read(stats));
  EXPECT_EQ(values,
            (std::vector<double>{5, 0, 1, 0, 2, -4, 3, 4, -0.25, std::sqrt(6.1875), 2.5, 5}));
  EXPECT_THROW(detail::stat_field("median"), BadValueError);
}

TEST(Stats, NormShowsNonFiniteValues) {
  EXPECT_EQ(detail::norm_of(stats_of(std::vector{3.0, 4.0})), 5);
  EXPECT_EQ(detail::norm_of(stats_of(std::vector{3.0, -infinity})), infinity);
  EXPECT_TRUE(std::isnan(detail::norm_of(stats_of(std::vector{not_a_number, infinity}))));
}

}  // namespace
}  // namespace tensortap
