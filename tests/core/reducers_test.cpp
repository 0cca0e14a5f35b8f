#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "each_target.h"
#include "random_view.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/reduce.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"
#include "tensortap/fingerprint.h"

namespace tensortap::detail {
namespace {

using Dims = std::vector<std::int64_t>;
using Payloads = std::vector<std::vector<std::byte>>;
using Reducers = testing::EachTarget;
INSTANTIATE_TEST_SUITE_P(, Reducers, ::testing::ValuesIn(Reducers::targets()), Reducers::name);

constexpr std::array some_dtypes{DType::float32, DType::bfloat16, DType::float16, DType::float64,
                                 DType::int16};

/// Random elements, some of them zero. With `wild`, some are NaN, infinite, tiny or huge.
std::vector<std::byte> random_elements(std::mt19937& random, DType dtype, std::int64_t count,
                                       bool wild) {
  const std::size_t width = element_size(dtype);
  std::vector<std::byte> bytes(static_cast<std::size_t>(count) * width);
  const double shift = random() % 2 == 0 ? 0 : 20;
  for (std::size_t at = 0; at < bytes.size(); at += width) {
    const double value = shift + std::tan((static_cast<double>(random() % 2001) - 1000) / 700);
    std::uint64_t bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    if (dtype == DType::float64) bits = std::bit_cast<std::uint64_t>(value);
    if (dtype == DType::bfloat16) bits >>= 16U;
    if (dtype == DType::float16 || dtype == DType::int16) bits = (random() & 0x8FFFU) | 0x3000U;
    if (random() % 50 == 0) bits = 0;
    if (wild && random() % 300 == 0) {
      bits = random() % 2 == 0 ? ~std::uint64_t{0} : (std::uint64_t{random()} << 32U) | random();
    }
    std::memcpy(&bytes[at], &bits, width);
  }
  return bytes;
}

std::vector<std::byte> row_major(const TensorView& view) {
  std::vector<std::byte> bytes(view.byte_count());
  copy_row_major(view, 0, bytes);
  return bytes;
}

std::vector<double> values_of(const TensorView& view) {
  std::vector<double> values(view.element_count());
  widen(view.dtype, row_major(view).data(), values);
  return values;
}

/// Each cell's values, for dimensions that are counted from 0.
std::vector<std::vector<double>> values_by_cell(const TensorView& view, const Dims& per) {
  std::size_t count = 1;
  for (const std::int64_t dim : per) count *= view.shape[dim];
  std::vector<std::vector<double>> cells(count);
  Dims index(view.shape.size());
  for (const double value : values_of(view)) {
    std::size_t cell = 0;
    for (const std::int64_t dim : per) cell = (cell * view.shape[dim]) + index[dim];
    cells[cell].push_back(value);
    for (std::size_t dim = index.size(); dim-- > 0;) {
      if (++index[dim] < view.shape[dim]) break;
      index[dim] = 0;
    }
  }
  return cells;
}

void expect_cells(const SummaryArray& stats, const SummaryArray& moments,
                  std::vector<std::vector<double>> cells, double tolerance) {
  ASSERT_EQ(stats.cell_count(), cells.size());
  const auto absmean = moments.statistic("absmean");
  const auto absmin = moments.statistic("absmin");
  const auto kurtosis = moments.statistic("kurtosis");
  for (std::size_t i = 0; i < cells.size(); ++i) {
    std::vector<double>& values = cells[i];
    const Stats got = stats_of_cell(stats.cell(i));
    ASSERT_EQ(got.count, values.size());
    ASSERT_EQ(got.zero, std::ranges::count(values, 0.0));
    ASSERT_EQ(got.nan + got.posinf + got.neginf,
              std::erase_if(values, [](double value) { return !std::isfinite(value); }));
    if (values.empty()) continue;
    const auto mean_of = [&](const auto& term) {
      long double sum = 0;
      for (const long double value : values) sum += term(value);
      return sum / values.size();
    };
    const long double mean = mean_of([](long double x) { return x; });
    const long double variance = mean_of([&](long double x) { return (x - mean) * (x - mean); });
    const long double fourth =
        mean_of([&](long double x) { return (x - mean) * (x - mean) * (x - mean) * (x - mean); });
    const auto magnitude = static_cast<double>(mean_of([](long double x) { return std::abs(x); }));
    const auto spread = static_cast<double>(std::sqrt(variance));
    ASSERT_EQ(got.min, std::ranges::min(values));
    ASSERT_EQ(got.max, std::ranges::max(values));
    ASSERT_NEAR(got.mean, mean, (tolerance * spread) + (1e-14 * magnitude));
    ASSERT_NEAR(got.std, spread, (tolerance * spread) + (1e-14 * magnitude));
    ASSERT_NEAR(absmean[i], magnitude, 2e-6 * magnitude);
    if (got.min == got.max) {
      ASSERT_TRUE(std::isnan(kurtosis[i]));
    } else {
      const auto expected = static_cast<double>(fourth / variance / variance);
      ASSERT_NEAR(kurtosis[i] + 3, expected, 1e-5 * expected);
    }
    std::erase(values, 0.0);
    if (values.empty()) continue;
    ASSERT_EQ(absmin[i],
              std::abs(std::ranges::min(values, {}, [](double x) { return std::abs(x); })));
  }
}

void expect_right_along(const TensorView& view, const Dims& per) {
  SCOPED_TRACE(::testing::PrintToString(
      std::tuple(to_string(view.dtype), Dims(view.shape.begin(), view.shape.end()), per)));
  expect_cells(summarise(axis_stats_reducer, view, {.per = per}),
               summarise(moments_reducer, view, {.per = per}), values_by_cell(view, per),
               element_size(view.dtype) == 2 ? 3e-6 : 1e-11);
}

Fingerprint print_of(const TensorView& view) {
  return fingerprint_of(summarise(fingerprint_reducer, view));
}

TEST_P(Reducers, MatchLongDoubleAlongAnyDimensionsOfAnyView) {
  std::mt19937 random(1);
  for (int round = 0; round < 120; ++round) {
    const testing::RandomView layout(random, 6000);
    const DType dtype = some_dtypes.at(round % some_dtypes.size());
    const auto storage = random_elements(random, dtype, layout.storage, round % 3 == 0);
    const TensorView view{&storage[layout.origin * element_size(dtype)], dtype, layout.shape,
                          layout.strides};
    Dims per(layout.shape.size());
    std::iota(per.begin(), per.end(), 0);
    std::ranges::shuffle(per, random);
    per.resize(std::min<std::size_t>(per.size(), random() % 3));
    expect_right_along(view, per);

    const auto copy = row_major(view);
    const Fingerprint strided = print_of(view);
    const Fingerprint dense = print_of({copy.data(), dtype, layout.shape});
    EXPECT_EQ(strided.hash, dense.hash);
    EXPECT_EQ(strided.sketch, dense.sketch);
  }
}

TEST_P(Reducers, MatchLongDoubleForChannelsHeadsAndTokensInSeveralBlocks) {
  std::mt19937 random(2);
  const Dims shape{3, 700, 5, 13};
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const auto storage = random_elements(random, dtype, 3L * 700 * 5 * 13, dtype == DType::float32);
    for (const Dims& per : {Dims{}, Dims{2}, Dims{3, 2}, Dims{0, 1}}) {
      expect_right_along({storage.data(), dtype, shape}, per);
    }
  }
}

TEST_P(Reducers, KeepTheSpreadOfTinyAndHugeColumns) {
  const Dims shape{40, 32};
  for (const double scale : {1e-300, 1e300}) {
    std::vector<double> values(40L * 32);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = scale * static_cast<double>(i % 7);
    for (const Dims& per : {Dims{}, Dims{1}})
      expect_right_along({values.data(), DType::float64, shape}, per);
  }
  std::vector<std::uint16_t> halves(40L * 32);
  for (const unsigned exponent : {2U, 250U}) {
    for (std::size_t i = 0; i < halves.size(); ++i) halves[i] = (exponent << 7U) + (i % 77);
    for (const Dims& per : {Dims{}, Dims{1}})
      expect_right_along({halves.data(), DType::bfloat16, shape}, per);
  }
}

TEST_P(Reducers, ShardsMergeIntoTheWhole) {
  std::mt19937 random(3);
  const Dims shape{30, 300};
  const Dims strides{300, 1};
  const auto storage = random_elements(random, DType::float32, 30L * 300, false);
  const TensorView whole{storage.data(), DType::float32, shape};
  for (const Dims& per : {Dims{0}, Dims{1}}) {
    SummaryArray stats;
    SummaryArray moments;
    SummaryArray print;
    for (const auto [start, stop] : {std::pair(0L, 170L), {170L, 170L}, {170L, 300L}}) {
      const Dims part_shape{30, stop - start};
      const TensorView part{&storage[start * sizeof(float)], DType::float32, part_shape, strides};
      const ShardPlace place{shape, {{{0, 30}}, {{start, stop}}}};
      merge_shard(stats, summarise(axis_stats_reducer, part, {.per = per}), place);
      merge_shard(moments, summarise(moments_reducer, part, {.per = per}), place);
      merge_shard(print, summarise(fingerprint_reducer, part, {.place = &place}), place);
    }
    expect_cells(stats, moments, values_by_cell(whole, per), 1e-11);
    const Fingerprint expected = print_of(whole);
    EXPECT_EQ(fingerprint_of(print).hash, expected.hash);
    EXPECT_NEAR(fingerprint_of(print).norm, compute_stats(whole).l2(), 1e-6 * expected.norm);
    EXPECT_LT(fingerprint_of(print).distance(expected), 1e-6 * expected.norm);
    EXPECT_THROW(merge_shard(stats, stats, {shape, {}}), Error);
  }
}

TEST_P(Reducers, AFingerprintSeesOneBitAndEstimatesTheDistance) {
  std::mt19937 random(4);
  const Dims shape{200, 256};
  std::vector<float> values(200L * 256);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  const auto print = [&](const std::vector<float>& of) {
    return print_of({of.data(), DType::float32, shape});
  };
  const Fingerprint original = print(values);
  auto other = values;
  other[777] = std::nextafter(other[777], 9.0F);
  EXPECT_NE(print(other).hash, original.hash);
  other = values;
  std::swap(other[5], other[5 + 1024]);
  EXPECT_NE(print(other).hash, original.hash);

  // Everywhere, in one channel, and in one value.
  for (const std::size_t every : {1, 256, 200 * 256}) {
    other = values;
    for (std::size_t i = 0; i < other.size(); i += every) other[i] += 0.01F;
    const std::size_t changed = other.size() / every;
    const double truth = 0.01 * std::sqrt(static_cast<double>(changed));
    EXPECT_NEAR(print(other).distance(original) / truth, 1, 0.3) << every;
  }
}

TEST_P(Reducers, AFingerprintIsTheSameOnEveryProcessor) {
  std::vector<float> values(3000);
  std::iota(values.begin(), values.end(), -1000.0F);
  const Dims shape{3000};
  const SummaryArray summary =
      summarise(fingerprint_reducer, {values.data(), DType::float32, shape});
  // From the formulas in docs/internals/payloads.md, in Python.
  EXPECT_EQ(fingerprint_of(summary).hash, 0xB2D8E37D72F7EB28U);
  EXPECT_NEAR(fingerprint_of(summary).sketch[0], 1022.0, 0.01);
  std::vector<std::byte> payload;
  encode_summary(summary, payload);
  EXPECT_LT(payload.size(), 512U);
}

TEST(Reduce, GivesTheSameBytesOnAnyNumberOfThreads) {
  std::mt19937 random(5);
  const Dims shape{9000, 32};
  const Dims last{-1};
  const auto storage = random_elements(random, DType::float32, 9000L * 32, false);
  const TensorView view{storage.data(), DType::float32, shape};
  static std::size_t parts_seen;
  const ForEachPart a_thread_each = [](std::size_t parts,
                                       const std::function<void(std::size_t)>& work) {
    parts_seen = parts;
    std::vector<std::jthread> threads;
    while (parts-- > 0) threads.emplace_back(work, parts);
  };
  for (const std::size_t count : {1, 5}) {
    const auto run = [&](ForEachPart for_each_part) {
      Payloads out(5);
      const std::array<ReduceJob, 5> jobs{{{&stats_reducer, {}, out.data()},
                                           {&histogram_reducer, {}, &out[1]},
                                           {&moments_reducer, {}, &out[2]},
                                           {&fingerprint_reducer, {}, &out[3]},
                                           {&axis_stats_reducer, last, &out[4]}}};
      reduce({view}, std::span(jobs).first(count), for_each_part);
      return out;
    };
    parts_seen = 0;
    const Payloads threaded = run(a_thread_each);
    EXPECT_GT(parts_seen, 2U);
    EXPECT_EQ(threaded, run(nullptr));
    const Stats alone = compute_stats(view);
    if (count == 1) {
      EXPECT_TRUE(std::ranges::equal(threaded[0], std::as_bytes(std::span(&alone, 1))));
      continue;
    }
    BinCounts bins;
    bins.add(view);
    std::vector<std::byte> histogram;
    bins.encode(histogram);
    EXPECT_EQ(threaded[1], histogram);
    EXPECT_EQ(fingerprint_of(decode_summary(fingerprint_reducer.kind, threaded[3])).hash,
              print_of(view).hash);
  }
}

TEST(SummaryArrays, MergeCallsByIndexAndPadTheShorter) {
  const auto merged = [](const Reducer& reducer, const std::vector<std::vector<double>>& calls) {
    SummaryArray all;
    for (const std::vector<double>& numbers : calls) {
      const auto cells = static_cast<std::int64_t>(numbers.size() / reducer.empty_cell.size());
      SummaryArray call = empty_summary(reducer, Dims{0}, Dims{cells});
      call.numbers = numbers;
      merge_call(all, call);
    }
    return all.statistic(reducer.statistics.front().name);
  };
  EXPECT_EQ(merged(maximum_reducer, {{-3}, {-5, -7}}), (std::vector{-3.0, -7.0}));
  EXPECT_TRUE(std::isnan(merged(maximum_reducer, {{std::nan("")}, {1}})[0]));
  EXPECT_EQ(merged(weighted_mean_reducer, {{1, 3, std::nan(""), 0}, {5, 1, 8, 2}}),
            (std::vector{2.0, 8.0}));
  EXPECT_EQ(merged(norm_ratio_reducer, {{3, 6}, {4, 8}}), std::vector{0.5});
}

TEST(SummaryArrays, FingerprintsOfCallsDependOnTheirOrder) {
  const std::array values{1.0F, 2.0F};
  const auto both = [&](std::size_t first) {
    SummaryArray all;
    for (const std::size_t i : {first, 1 - first})
      merge_call(all, summarise(fingerprint_reducer, {&values.at(i)}));
    return fingerprint_of(all);
  };
  EXPECT_NE(both(0).hash, both(1).hash);
  EXPECT_NEAR(both(0).norm, std::sqrt(5.0), 1e-9);
}

TEST(SummaryArrays, RefuseDamagedBytesAndBadDimensions) {
  const std::array values{1.0F, 2.0F, std::numeric_limits<float>::infinity()};
  const Dims shape{3};
  const TensorView view{values.data(), DType::float32, shape};
  EXPECT_THROW(summarise(axis_stats_reducer, view, {.per = {1}}), BadValueError);
  EXPECT_THROW(summarise(axis_stats_reducer, view, {.per = {0, -1}}), BadValueError);
  const SummaryArray summary = summarise(axis_stats_reducer, view, {.per = {-1}});
  EXPECT_THROW((void)summary.statistic("kurtosis"), BadValueError);
  const SummaryRange range = range_of(summary);
  EXPECT_EQ(std::tuple(range.nonfinite, range.low, range.high), std::tuple(true, 1.0, 2.0));

  std::vector<std::byte> payload;
  encode_summary(summary, payload);
  for (std::size_t size = 0; size < payload.size(); ++size) {
    EXPECT_THROW(decode_summary(summary.kind, std::span(payload).first(size)), DamageError);
  }
  EXPECT_THROW(decode_summary(Kind{200}, payload), DamageError);
  payload[22] = std::byte{0x7F};  // the extent
  EXPECT_THROW(decode_summary(summary.kind, payload), DamageError);
}

TEST(Registry, GivesEachReducerItsOwnKindAndName) {
  for (const Reducer* reducer : reducers()) {
    EXPECT_EQ(find_reducer(reducer->kind), reducer);
    EXPECT_EQ(parse_kind(to_string(reducer->kind)), reducer->kind);
  }
}

}  // namespace
}  // namespace tensortap::detail
