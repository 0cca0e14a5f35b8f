#include "tensortap/storage/encoding.h"

#include <gtest/gtest.h>
#include <zstd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

using Bytes = std::vector<std::byte>;
constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Empty if the encoding declines.
template <typename T>
Bytes encoded(Encoding encoding, const std::vector<T>& values, DType dtype = dtype_of<T>()) {
  Bytes out = {std::byte{42}};
  const bool done = encode(encoding, dtype, std::as_bytes(std::span(values)), out);
  EXPECT_EQ(done, out.size() > 1);
  EXPECT_EQ(out.at(0), std::byte{42});
  return {out.begin() + 1, out.end()};
}

template <typename T>
std::vector<T> round_trip(Encoding encoding, const std::vector<T>& values,
                          DType dtype = dtype_of<T>()) {
  std::vector<T> result(values.size());
  decode(encoding, dtype, encoded(encoding, values, dtype),
         std::as_writable_bytes(std::span(result)));
  return result;
}

/// Of either sign, with exponents from `low` to `high`, and often on a tie between narrow floats.
std::vector<float> spread(std::size_t count, int low, int high) {
  std::mt19937 random(count);
  std::vector<float> values(count);
  for (float& value : values) {
    const int digits = 1 + static_cast<int>(random() % 23);
    const float fraction = std::ldexp(static_cast<float>(random() % (1U << digits)), -digits);
    value = std::ldexp(1 + fraction, low + static_cast<int>(random() % (high - low + 1)));
    if (random() % 2 == 0) value = -value;
  }
  return values;
}

/// The nearest float with that many fraction bits and that least normal exponent.
double rounded(double value, int fraction_bits, int least_exponent) {
  if (value == 0) return value;
  const double unit = std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - fraction_bits);
  return std::nearbyint(value / unit) * unit;
}

TEST(Encoding, ZstdIsLosslessForEveryWidthAndAcrossChunks) {
  std::vector<std::uint32_t> words(70'004);
  std::iota(words.begin(), words.end(), 0x7F7FFF00U);
  for (const DType dtype :
       {DType::boolean, DType::int16, DType::float32, DType::int64, DType::complex128}) {
    EXPECT_TRUE(round_trip(Encoding::zstd, words, dtype) == words) << to_string(dtype);
  }
  const std::vector<double> few(9, 1.5);
  EXPECT_EQ(round_trip(Encoding::zstd, few), few);
}

TEST(Encoding, ZstdIsOneFrameOfShuffledChunks) {
  constexpr std::size_t chunk = 131072;
  const Bytes frame = encoded(Encoding::zstd, std::vector<std::uint16_t>(chunk + 3, 0x0201));
  std::string planes(2 * chunk + 6, 0);
  ASSERT_EQ(ZSTD_decompress(planes.data(), planes.size(), frame.data(), frame.size()),
            planes.size());
  EXPECT_TRUE(planes == std::string(chunk, 1) + std::string(chunk, 2) + "\1\1\1\2\2\2");
}

TEST(Encoding, HalvesRoundOnceToNearestEven) {
  const std::vector<float> wide = spread(5000, -140, 126);
  const std::vector<float> bf16 = round_trip(Encoding::bf16, wide);
  for (std::size_t i = 0; i < wide.size(); ++i)
    ASSERT_EQ(bf16[i], rounded(wide[i], 7, -126)) << wide[i];
  const std::vector<float> narrow = spread(5001, -28, 14);
  const std::vector<float> fp16 = round_trip(Encoding::fp16, narrow);
  for (std::size_t i = 0; i < narrow.size(); ++i)
    ASSERT_EQ(fp16[i], rounded(narrow[i], 10, -14)) << narrow[i];
  // Rounding to float first would land on the tie, and then go down.
  EXPECT_EQ(round_trip(Encoding::bf16, std::vector{1 + 0x1p-8 + 0x1p-40}), std::vector{1 + 0x1p-7});
  EXPECT_EQ(encoded(Encoding::bf16, std::vector{-2.0F}), (Bytes{std::byte{0}, std::byte{0xC0}}));
  EXPECT_EQ(encoded(Encoding::fp16, std::vector{1.0F}), (Bytes{std::byte{0}, std::byte{0x3C}}));
}

TEST(Encoding, Mx8FollowsTheMicroscalingConversion) {
  for (const int top : {-135, -120, 0, 127}) {
    const std::vector<float> values = spread(1001, top - 20, top);
    const std::vector<float> decoded = round_trip(Encoding::mx8_e4m3, values);
    for (std::size_t first = 0; first < values.size(); first += 32) {
      const std::size_t end = std::min(first + 32, values.size());
      int exponent = -127;
      for (std::size_t i = first; i < end; ++i) {
        if (values[i] != 0) exponent = std::max(exponent, std::ilogb(values[i]) - 8);
      }
      const double scale = std::ldexp(1.0, exponent);
      for (std::size_t i = first; i < end; ++i) {
        ASSERT_EQ(decoded[i], std::clamp(rounded(values[i] / scale, 3, -6), -448.0, 448.0) * scale)
            << values[i];
      }
    }
  }
}

TEST(Encoding, Mx8BytesNeverChange) {
  const Bytes bytes =
      encoded(Encoding::mx8_e4m3, std::vector{1.0F, -0.75F, not_a_number, -infinity});
  std::vector<int> numbers;
  for (const std::byte byte : bytes) numbers.push_back(std::to_integer<int>(byte));
  EXPECT_EQ(numbers, (std::vector{0x78, 0xF4, 0x7F, 0xFF, 119, 0b10}));
}

TEST(Encoding, Mx8KeepsEveryHalfValueFiniteOrNotAndNear) {
  std::vector<std::uint16_t> patterns(65536);
  std::iota(patterns.begin(), patterns.end(), 0);
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    std::vector<double> before(patterns.size());
    std::vector<double> after(patterns.size());
    widen(dtype, patterns.data(), before);
    widen(dtype, round_trip(Encoding::mx8_e4m3, patterns, dtype).data(), after);
    for (std::size_t i = 0; i < before.size(); ++i) {
      const bool same = std::isnan(before[i]) ? std::isnan(after[i]) : before[i] == after[i];
      const bool near =
          std::isfinite(before[i]) && std::abs(after[i] - before[i]) <= std::abs(before[i]) / 8;
      ASSERT_TRUE(same || near) << to_string(dtype) << " " << i;
    }
  }
}

TEST(Encoding, NonFiniteValuesKeepTheirKindAndSign) {
  std::vector<float> values;
  for (int i = 0; i < 11; ++i)
    values.insert(values.end(), {infinity, 1.5F, -not_a_number, -infinity, not_a_number, -0.0F});
  for (const Encoding encoding : {Encoding::bf16, Encoding::fp16, Encoding::mx8_e4m3}) {
    const std::vector<float> decoded = round_trip(encoding, values);
    for (std::size_t i = 0; i < values.size(); ++i) {
      EXPECT_TRUE(std::isnan(values[i]) ? std::isnan(decoded[i]) : decoded[i] == values[i]) << i;
      EXPECT_EQ(std::signbit(decoded[i]), std::signbit(values[i])) << i;
    }
  }
}

TEST(Encoding, DeclinesWhatItWouldRuinOrNotShrink) {
  EXPECT_EQ(round_trip(Encoding::fp16, std::vector{65519.0F}), std::vector{65504.0F});
  EXPECT_TRUE(encoded(Encoding::fp16, std::vector{1.0F, 65520.0F}).empty());
  EXPECT_TRUE(encoded(Encoding::bf16, std::vector{std::numeric_limits<float>::max()}).empty());
  EXPECT_TRUE(encoded(Encoding::mx8_e4m3, std::vector{1.0, 1e300}).empty());
  const std::vector<std::int64_t> zeros(64);
  for (const Encoding encoding :
       {Encoding::raw, Encoding::bf16, Encoding::fp16, Encoding::mx8_e4m3}) {
    for (const DType dtype :
         {DType::int64, DType::int32, DType::boolean, DType::complex64, DType::float8_e5m2}) {
      EXPECT_TRUE(encoded(encoding, zeros, dtype).empty());
    }
  }
  EXPECT_TRUE(encoded(Encoding::bf16, zeros, DType::float16).empty());
  EXPECT_TRUE(encoded(Encoding::zstd, std::vector<float>()).empty());
  std::vector<std::uint64_t> noise(5000);
  std::ranges::generate(noise, std::mt19937_64(1));
  EXPECT_TRUE(encoded(Encoding::zstd, noise).empty());
  EXPECT_EQ(round_trip(Encoding::zstd, zeros), zeros) << "after a frame was abandoned";
}

TEST(Encoding, ExponentsKeepEveryBitAndComeCloseToTheirEntropy) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<std::uint16_t> weights(150'001);  // bfloat16, in two chunks
  for (auto& weight : weights) weight = std::bit_cast<std::uint32_t>(normal(random)) >> 16U;
  const auto bytes = std::as_bytes(std::span(weights));
  EXPECT_EQ(best_encoding(Encoding::zstd, DType::bfloat16, bytes), Encoding::exponents);
  EXPECT_EQ(best_encoding(Encoding::zstd, DType::int16, bytes), Encoding::zstd);
  // A normal value's exponent has 2.55 bits of entropy.
  EXPECT_LT(encoded(Encoding::exponents, weights, DType::bfloat16).size() * 8,
            weights.size() * 10.65);

  std::iota(weights.begin(), weights.begin() + 65536, 0);
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32, DType::float64}) {
    weights.resize(weights.size() * 2 / element_size(dtype) * element_size(dtype) / 2);
    EXPECT_EQ(round_trip(Encoding::exponents, weights, dtype), weights);
  }
  for (std::size_t i = 768; i < weights.size(); ++i) weights[i] = weights[i - 768];
  EXPECT_EQ(best_encoding(Encoding::zstd, DType::bfloat16, std::as_bytes(std::span(weights))),
            Encoding::zstd);
}

TEST(Encoding, MalformedBytesAreDamage) {
  std::vector<float> values(100, 1.0F);
  values[3] = infinity;
  Bytes elements(400);
  for (const Encoding encoding :
       {Encoding::zstd, Encoding::exponents, Encoding::bf16, Encoding::fp16, Encoding::mx8_e4m3}) {
    Bytes bytes = encoded(encoding, values);
    for (std::size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_THROW(decode(encoding, DType::float32, {bytes.data(), size}, elements), DamageError);
    }
    EXPECT_THROW(decode(encoding, DType::float32, bytes, {elements.data(), 200}), DamageError);
    EXPECT_THROW(decode(encoding, static_cast<DType>(99), bytes, elements), DamageError);
    EXPECT_THROW(decode(static_cast<Encoding>(99), DType::float32, bytes, elements), DamageError);
    bytes.emplace_back();
    EXPECT_THROW(decode(encoding, DType::float32, bytes, elements), DamageError);
  }
}

}  // namespace
}  // namespace tensortap::detail
