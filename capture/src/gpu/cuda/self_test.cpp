// The test that a device's kernels must pass before they see a tensor of the trainer's.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "gpu/cuda/gpu.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"

namespace tensortap::detail::gpu {
namespace {

/// Enough for several blocks.
constexpr std::array<std::int64_t, 2> test_shape{131, 301};
constexpr std::array<std::int64_t, 2> transposed_strides{1, 131};
constexpr std::size_t test_values = std::size_t{131} * 301;

/// Floats whose halves are also of modest size as bfloat16 and float16, but for a few.
void fill_test_values(std::span<std::uint32_t> words) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (std::uint32_t& word : words) word = (random() & 0x87FF'87FFU) | 0x3800'3800U;
  constexpr auto special =
      std::to_array<std::uint32_t>({0, 1, 0x7F80'0000, 0xFF80'0000, 0x7FC0'0000, 0xFC00});
  for (std::size_t i = 0; i < special.size(); ++i) words[7 + (i * 3001)] = special[i];
}

bool is_near(double found, double expected) noexcept {
  return found == expected || (std::isnan(found) && std::isnan(expected)) ||
         std::abs(found - expected) <= 1e-5 * std::max(std::abs(expected), 1.0);
}

bool agree(const Reducer& reducer, std::span<const std::byte> found,
           std::span<const std::byte> expected) {
  if (&reducer == &histogram_reducer) return std::ranges::equal(found, expected);
  if (&reducer == &stats_reducer) {
    Stats ours;
    Stats theirs;
    std::memcpy(&ours, found.data(), sizeof ours);
    std::memcpy(&theirs, expected.data(), sizeof theirs);
    return std::ranges::equal(found.first(offsetof(Stats, mean)),
                              expected.first(offsetof(Stats, mean))) &&
           std::abs(ours.mean - theirs.mean) <= 1e-5 * theirs.std &&
           std::abs(ours.std - theirs.std) <= 1e-5 * theirs.std;
  }
  return std::ranges::equal(decode_summary(reducer.kind, found).numbers,
                            decode_summary(reducer.kind, expected).numbers, is_near);
}

struct TestCase {
  TensorView tensor;
  std::vector<ReduceJob> jobs;
  TensorWork work{};
};

void check_case(const TestCase& test) {
  for (std::size_t index = 0; index < test.jobs.size(); ++index) {
    std::vector<std::byte> expected;
    ReduceJob job = test.jobs[index];
    job.payload = &expected;
    reduce({.tensor = test.tensor}, {&job, 1});
    LateResult& result = *test.work.results[index];
    if (result.delivery() != Delivery::arrived || !agree(*job.reducer, result.bytes(), expected)) {
      throw Error(fmt::format("their self-test gave wrong {} of {} values", job.reducer->name,
                              to_string(test.tensor.dtype)));
    }
  }
}

}  // namespace

void test_kernels(Gpu& gpu, void* stream) {
  Parcel values(gpu, (test_values + 1) * sizeof(float));
  fill_test_values({reinterpret_cast<std::uint32_t*>(values.data()), test_values + 1});
  const auto tensor = [&](DType dtype, std::span<const std::int64_t> strides = {}) {
    return TensorView{values.data() + sizeof(float), dtype, test_shape, strides};
  };
  static constexpr std::array<std::int64_t, 1> first_dim{0};
  std::vector<TestCase> tests{
      {tensor(DType::float32), {{&stats_reducer}}},
      {tensor(DType::bfloat16), {{&stats_reducer}}},
      {tensor(DType::float16), {{&stats_reducer}}},
      {tensor(DType::int8), {{&stats_reducer}}},
      {tensor(DType::float32, transposed_strides),
       {{&histogram_reducer},
        {&moments_reducer},
        {&fingerprint_reducer},
        {&axis_stats_reducer, first_dim}}},
  };
  std::vector<Reading*> readings;
  for (TestCase& test : tests) {
    test.work = plan_work(test.tensor, test.jobs, nullptr).value_or(TensorWork());
    for (const auto& reading : test.work.readings) readings.push_back(reading.get());
  }
  // The first in a launch's arguments, and the others in a table that finds its counters cleared.
  gpu.reduce(std::span(readings).first(1), stream);
  gpu.reduce(std::span(readings).subspan(1), stream);
  const TensorView& copied = tests.back().tensor;
  const std::shared_ptr<Parcel> copy = gpu.copy(copied, 0, copied.byte_count(), nullptr, stream);
  gpu.driver().check(gpu.driver().stream_synchronize(stream), "run their self-test");

  std::ranges::for_each(tests, check_case);
  std::vector<std::byte> expected(copied.byte_count());
  copy_row_major(copied, 0, expected);
  if (copy->delivery() != Delivery::arrived ||
      !std::ranges::equal(expected, std::span(copy->data(), expected.size()))) {
    throw Error("their self-test gave a wrong copy");
  }
}

}  // namespace tensortap::detail::gpu
