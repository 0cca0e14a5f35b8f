// The kernels' own source, compiled for the host, behind the real launch code.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <numeric>
#include <random>

#include "gpu/cuda/compiler.h"
#include "gpu/cuda/gpu.h"
#include "gpu/stand_in/fixture.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/fingerprint.h"

namespace tensortap::testing {
namespace {

using namespace detail;
using Extents = std::vector<std::int64_t>;
using Bytes = std::vector<std::byte>;

Bytes row_major(const TensorView& tensor) {
  Bytes bytes(tensor.byte_count());
  copy_row_major(tensor, 0, bytes);
  return bytes;
}

/// To within `tolerance` of the deviation, by two passes in long double.
void expect_stats_of(const TensorView& tensor, const Stats& found, double tolerance) {
  std::vector<double> values(tensor.element_count());
  widen(tensor.dtype, row_major(tensor).data(), values);
  const auto count = [&](auto test) { return std::uint64_t(std::ranges::count_if(values, test)); };
  EXPECT_EQ(std::tuple(found.count, found.nan, found.posinf, found.neginf, found.zero),
            std::tuple(values.size(), count([](double x) { return std::isnan(x); }),
                       count([](double x) { return std::isinf(x) && x > 0; }),
                       count([](double x) { return std::isinf(x) && x < 0; }),
                       count([](double x) { return x == 0; })));
  std::erase_if(values, [](double x) { return !std::isfinite(x); });
  if (values.empty()) {
    EXPECT_TRUE(std::isnan(found.min) && std::isnan(found.mean) && std::isnan(found.std));
    return;
  }
  long double sum = 0;
  for (const double value : values) sum += static_cast<long double>(value) - values[0];
  const long double mean = values[0] + (sum / values.size());
  long double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const auto deviation = static_cast<double>(std::sqrt(squares / values.size()));
  EXPECT_DOUBLE_EQ(found.min, std::ranges::min(values));
  EXPECT_DOUBLE_EQ(found.max, std::ranges::max(values));
  EXPECT_NEAR(found.mean, mean, (tolerance * deviation) + (0x1p-52 * std::abs(mean)));
  EXPECT_NEAR(found.std, deviation, tolerance * deviation);
}

struct GpuKernels : ::testing::Test {
  void SetUp() override { ASSERT_EQ(device.prepare(), ""); }

  std::vector<Bytes> run(const TensorView& tensor, const std::vector<ReduceJob>& jobs,
                         const ShardPlace* place = nullptr) {
    const gpu::TensorWork work = gpu::plan_work(tensor, jobs, place).value();
    std::vector<gpu::Reading*> readings;
    readings.reserve(work.readings.size());
    for (const auto& reading : work.readings) readings.push_back(reading.get());
    device.reduce(readings, nullptr);
    stand_in_synchronize();
    std::vector<Bytes> payloads;
    for (const Late& result : work.results) {
      EXPECT_EQ(result->delivery(), gpu::Delivery::arrived);
      payloads.emplace_back(result->bytes().begin(), result->bytes().end());
      EXPECT_LE(payloads.back().size(), result->most_bytes());
    }
    return payloads;
  }

  void check_stats(const TensorView& tensor) {
    Stats stats;
    std::memcpy(&stats, run(tensor, {{&stats_reducer}})[0].data(), sizeof stats);
    const bool in_single = tensor.dtype == DType::bfloat16 || tensor.dtype == DType::float16;
    expect_stats_of(tensor, stats, in_single ? 3e-6 : 1e-10);
  }

  /// The host's reducers have tests of their own against long double.
  void check_against_host(const TensorView& tensor, std::vector<ReduceJob> jobs,
                          const ShardPlace* place = nullptr) {
    const std::vector<Bytes> found = run(tensor, jobs, place);
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      const Reducer& reducer = *jobs[i].reducer;
      SCOPED_TRACE(reducer.name);
      Bytes expected;
      jobs[i].payload = &expected;
      reduce({.tensor = tensor, .place = place}, {&jobs[i], 1});
      if (&reducer == &histogram_reducer) {
        EXPECT_EQ(found[i], expected);
        continue;
      }
      const SummaryArray ours = decode_summary(reducer.kind, found[i]);
      const SummaryArray theirs = decode_summary(reducer.kind, expected);
      ASSERT_EQ(std::tie(ours.dims, ours.shape), std::tie(theirs.dims, theirs.shape));
      if (&reducer == &fingerprint_reducer) {
        EXPECT_EQ(fingerprint_of(ours).hash, fingerprint_of(theirs).hash);
      }
      for (std::size_t at = 0; at < ours.numbers.size(); ++at) {
        const double number = theirs.numbers[at];
        if (ours.numbers[at] == number || (std::isnan(ours.numbers[at]) && std::isnan(number)))
          continue;
        ASSERT_NEAR(ours.numbers[at], number, 1e-5 * std::max(std::abs(number), 1.0)) << at;
      }
    }
  }

  Bytes random_bits(std::size_t size) {
    Bytes bytes(size);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    return bytes;
  }

  std::vector<float> normal(std::size_t count, double mean = 0, double deviation = 1) {
    std::vector<float> values(count);
    std::normal_distribution<double> draw(mean, deviation);
    for (float& value : values) value = static_cast<float>(draw(random));
    return values;
  }

  StandInGpu stand_in;
  gpu::Gpu& device = *gpu::Gpu::find(0);
  std::mt19937 random{3};
};

TEST_F(GpuKernels, StatisticsOfAnyBitsInEveryDtypeMatchLongDouble) {
  for (int number = 1; number <= static_cast<int>(gpu::last_byte_dtype); ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const std::int64_t count : {1, 7, 1025, 4099}) {
      SCOPED_TRACE(std::string(to_string(dtype)) + " " + std::to_string(count));
      // One element in, so that it starts off a vector's boundary and ends with its allocation.
      const Bytes bits = random_bits(static_cast<std::size_t>(count + 1) * element_size(dtype));
      const TensorView tensor{bits.data() + element_size(dtype), dtype, {&count, 1}};
      check_stats(tensor);
      if (gpu::plan_work(tensor, std::array{ReduceJob{&histogram_reducer}}, nullptr)) {
        check_against_host(tensor, {{&histogram_reducer}});
      }
      const Bytes print = run(tensor, {{&fingerprint_reducer}})[0];
      EXPECT_EQ(fingerprint_of(decode_summary(fingerprint_reducer.kind, print)).hash,
                fingerprint_of(summarise(fingerprint_reducer, tensor)).hash);
    }
  }
}

TEST_F(GpuKernels, HardValuesKeepThePromisedAccuracy) {
  constexpr std::int64_t count = 35'011;
  constexpr float endless = std::numeric_limits<float>::infinity();
  const auto with = [](std::vector<float> values, std::size_t every, float value) {
    for (std::size_t i = 0; i < values.size(); i += every) values[i] = value;
    return values;
  };
  const std::vector<std::vector<float>> cases{
      normal(count),
      normal(count, 1e6),
      normal(count, 100, 0.5),
      normal(count, 0, 1e-41),
      normal(count, 0, 1e-25),
      normal(count, 0, 5e37),
      with(normal(count), count, 3e4F),
      with(normal(count, 0.3, 0.001), 8, 77.7F),
      with(with(with(normal(count, 1e3), 1001, std::nanf("")), 777, -endless), 3, 0),
      with(normal(count), 1, 0.1F),
      with(normal(count), 1, -0.0F),
      with(normal(count), 1, endless)};
  for (const std::vector<float>& values : cases) {
    SCOPED_TRACE(&values - cases.data());
    check_stats({values.data(), DType::float32, {&count, 1}});
    std::vector<std::uint16_t> halves;
    std::vector<double> huge;
    std::vector<double> tiny;
    for (const float value : values) {
      halves.push_back(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16U));
      huge.push_back(value * 1e269);
      tiny.push_back(value * 1e-260);
    }
    check_stats({halves.data(), DType::bfloat16, {&count, 1}});
    check_stats({halves.data(), DType::float16, {&count, 1}});
    check_stats({huge.data(), DType::float64, {&count, 1}});
    check_stats({tiny.data(), DType::float64, {&count, 1}});
  }
}

TEST_F(GpuKernels, EveryReducerAndCopyMatchesTheHostInAnyLayout) {
  std::vector<float> values = normal(200'000, 2);
  values[5] = std::nanf("");
  values[77] = 0;
  const std::vector<std::pair<Extents, Extents>> layouts{{{3, 40, 35}, {}},
                                                         {{3, 40, 35}, {1, 105, 3}},
                                                         {{3, 20, 17}, {1400, 70, 2}},
                                                         {{5, 1, 9}, {0, 7, 1}},
                                                         {{2, 1, 40'000}, {}},
                                                         {{1, 9000, 5}, {}},
                                                         {{4, 3, 2048}, {8192, 2048, 1}}};
  for (const auto& [shape, strides] : layouts) {
    SCOPED_TRACE(::testing::PrintToString(std::pair(shape, strides)));
    const TensorView tensor{values.data(), DType::float32, shape, strides};
    check_stats(tensor);
    check_against_host(tensor, {{&histogram_reducer}, {&moments_reducer}, {&fingerprint_reducer}});
    for (const Extents& per : {Extents{0}, Extents{-1}, Extents{1, 0}}) {
      if (shape[per[0] < 0 ? 2 : per[0]] > 3000) continue;
      check_against_host(tensor, {{&axis_stats_reducer, per}});
      check_against_host(tensor, {{&moments_reducer, per}, {&histogram_reducer}});
    }
    for (const DType dtype : {DType::uint8, DType::bfloat16, DType::complex64}) {
      const TensorView typed{values.data(), dtype, shape, strides};
      const Bytes expected = row_major(typed);
      const std::size_t offset = expected.size() / 64 * 32;
      const auto parcel = device.copy(typed, offset, expected.size() - offset, nullptr, nullptr);
      stand_in_synchronize();
      EXPECT_TRUE(std::ranges::equal(std::span(expected).subspan(offset),
                                     std::span(parcel->data(), expected.size() - offset)));
    }
  }
}

TEST_F(GpuKernels, AShardsFingerprintCountsPositionsInTheWhole) {
  const std::vector<float> values = normal(3003);
  const Extents shape{3, 1001};
  const TensorView tensor{values.data(), DType::float32, shape};
  const ShardPlace rows{{9, 1001}, {{{3, 6}}, {{0, 1001}}}};
  check_against_host(tensor, {{&fingerprint_reducer}}, &rows);
  const ShardPlace columns{{3, 2002}, {{{0, 3}}, {{1001, 2002}}}};
  EXPECT_FALSE(gpu::plan_work(tensor, std::array{ReduceJob{&fingerprint_reducer}}, &columns));
}

TEST_F(GpuKernels, OneLaunchReadsATensorOnceAndGivesTheSameDigitsInAnyOrderOfBlocks) {
  constexpr std::int64_t count = 70'001;
  const std::vector<float> values = normal(count);
  const TensorView tensor{values.data(), DType::float32, {&count, 1}};
  for (const auto& jobs :
       {std::vector<ReduceJob>{{&stats_reducer}},
        std::vector<ReduceJob>{
            {&stats_reducer}, {&moments_reducer}, {&histogram_reducer}, {&fingerprint_reducer}}}) {
    stand_in_reset();
    const std::vector<Bytes> first = run(tensor, jobs);
    EXPECT_EQ(std::pair(stand_in->launches, stand_in->bytes_read), std::pair(1L, 4 * count));
    for (int again = 0; again < 3; ++again) EXPECT_EQ(run(tensor, jobs), first);
  }
}

TEST(GpuKernelCache, IsUsedUnlessItIsDamaged) {
  const StandInGpu stand_in;
  const std::string image = gpu::kernel_image(80);
  EXPECT_EQ(gpu::kernel_image(80), image);
  EXPECT_EQ(stand_in.compilations(), 1);
  const auto file = std::filesystem::directory_iterator(stand_in.cache / "tensortap")->path();
  std::ofstream(file, std::ios::app) << "x";
  EXPECT_EQ(gpu::kernel_image(80), image);
  EXPECT_EQ(stand_in.compilations(), 2);
  gpu::kernel_image(90);
  EXPECT_EQ(stand_in.compilations(), 3);
}

}  // namespace
}  // namespace tensortap::testing
