#include "tensortap/core/tensor_copy.h"

#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "core/each_target.h"
#include "core/random_view.h"

namespace tensortap::detail {
namespace {

using Bytes = std::vector<std::byte>;

Bytes noise(std::size_t size) {
  Bytes bytes(size);
  std::uint32_t state = 1;
  for (std::byte& byte : bytes) {
    state = state * 1664525U + 1013904223U;
    byte = static_cast<std::byte>(state >> 24U);
  }
  return bytes;
}

class Copy : public testing::EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, Copy, ::testing::ValuesIn(Copy::targets()), Copy::name);

TEST_P(Copy, AnyRangeOfAnyStridesMatchesIndexing) {
  constexpr std::array dtypes = {DType::uint8, DType::bfloat16, DType::float32, DType::int64,
                                 DType::complex128};
  std::mt19937 random(static_cast<unsigned>(GetParam()));
  for (unsigned round = 0; round < 400; ++round) {
    const testing::RandomView view(random, round % 8 == 0 ? 12000 : 300);
    const DType dtype = dtypes.at(round % dtypes.size());
    const std::size_t width = element_size(dtype);
    const Bytes storage = noise(1 + view.storage * width);
    const std::byte* unaligned = &storage[1];
    const std::size_t first = round % 3 == 0 ? 0 : random() % view.places.size();
    const std::size_t count =
        round % 3 == 0 ? view.places.size() : random() % (view.places.size() - first + 1);

    Bytes expected(count * width + 2, std::byte{7});
    Bytes actual = expected;
    for (std::size_t i = 0; i < count; ++i) {
      std::memcpy(&expected[1 + i * width], unaligned + view.places[first + i] * width, width);
    }
    copy_row_major({unaligned + view.origin * width, dtype, view.shape, view.strides},
                   first * width, {&actual[1], count * width});
    ASSERT_TRUE(actual == expected) << "round " << round;
  }
}

TEST_P(Copy, StreamingKeepsToItsRangeAtEveryAlignment) {
  const Bytes source = noise(40000);
  const std::array<std::int64_t, 1> shape = {40000};
  for (std::size_t shift = 1; shift <= 64; ++shift) {
    const std::size_t size = 33000 + 3 * shift;
    Bytes expected(size + 130, std::byte{7});
    Bytes actual = expected;
    std::memcpy(&expected[shift], &source[5], size);
    copy_row_major({source.data(), DType::uint8, shape}, 5, {&actual[shift], size});
    ASSERT_TRUE(actual == expected) << shift;
  }
}

template <typename Stored>
double widened(DType dtype, Stored stored) {
  double value = 0;
  widen(dtype, &stored, {&value, 1});
  return value;
}

TEST(Widen, SmallFloatsHaveTheirPublishedLimits) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  struct Case {
    DType dtype;
    std::uint16_t bits;
    double value;
  };
  using enum DType;
  for (const Case& c : std::initializer_list<Case>{{float16, 0x7BFF, 65504},
                                                   {float16, 0x8001, -0x1p-24},
                                                   {float16, 0xFC00, -infinity},
                                                   {bfloat16, 0xC040, -3},
                                                   {bfloat16, 0x0001, 0x1p-133},
                                                   {float8_e4m3fn, 0x7E, 448},
                                                   {float8_e4m3fn, 0x81, -0x1p-9},
                                                   {float8_e4m3fnuz, 0x7F, 240},
                                                   {float8_e4m3fnuz, 0x01, 0x1p-10},
                                                   {float8_e5m2, 0x7B, 57344},
                                                   {float8_e5m2, 0x01, 0x1p-16},
                                                   {float8_e5m2, 0xFC, -infinity},
                                                   {float8_e5m2fnuz, 0x7F, 57344},
                                                   {float8_e5m2fnuz, 0x01, 0x1p-17},
                                                   {float8_e8m0fnu, 0x00, 0x1p-127},
                                                   {float8_e8m0fnu, 0xFE, 0x1p127},
                                                   {float4_e2m1fn_x2, 0x1F, -6},
                                                   {boolean, 2, 1},
                                                   {int8, 0xFF, -1},
                                                   {uint8, 0xFF, 255},
                                                   {int16, 0xFFFF, -1},
                                                   {uint16, 0xFFFF, 65535}}) {
    EXPECT_EQ(widened(c.dtype, c.bits), c.value) << to_string(c.dtype) << " " << c.bits;
  }
  for (const Case& c : std::initializer_list<Case>{{float16, 0x7C01, 0},
                                                   {float8_e4m3fn, 0xFF, 0},
                                                   {float8_e4m3fnuz, 0x80, 0},
                                                   {float8_e5m2, 0x7D, 0},
                                                   {float8_e5m2fnuz, 0x80, 0},
                                                   {float8_e8m0fnu, 0xFF, 0}}) {
    EXPECT_TRUE(std::isnan(widened(c.dtype, c.bits))) << to_string(c.dtype);
  }
}

TEST(Widen, IntegersKeepTheirSignAndComplexGivesItsMagnitude) {
  EXPECT_EQ(widened(DType::int32, ~0U), -1);
  EXPECT_EQ(widened(DType::uint32, ~0U), 0x1p32 - 1);
  EXPECT_EQ(widened(DType::int64, ~0ULL), -1);
  EXPECT_EQ(widened(DType::uint64, ~0ULL), 0x1p64);
  EXPECT_EQ(widened(DType::complex32, 0x4200C400U), 5);
  EXPECT_EQ(widened(DType::complex64, std::complex(0x3p120F, 0x4p120F)), 0x5p120);
  EXPECT_EQ(widened(DType::complex128, std::complex(0x3p1000, 0x4p1000)), 0x5p1000);
}

}  // namespace
}  // namespace tensortap::detail
