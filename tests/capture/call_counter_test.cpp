#include "steps/call_counter.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace tensortap::detail {
namespace {

TEST(CallCounter, CountsExactlyWhenEachEpochValidatesOnTheSameSteps) {
  CallCounter counter;
  std::int64_t step = 0;
  for (std::uint32_t epoch = 0; epoch < 100; ++epoch) {
    for (int batch = 0; batch < 20; ++batch, step += 3) {
      ASSERT_EQ(counter.next(1, step), 0U);
      ASSERT_EQ(counter.next(1, step), 1U);
    }
    for (std::int64_t batch = 0; batch < 10; ++batch) ASSERT_EQ(counter.next(2, batch), epoch);
  }
  EXPECT_EQ(counter.next(1, 3), 2U);
  EXPECT_EQ(counter.next(1, 4), 0U);
}

TEST(CallCounter, NeverRepeatsANumberInAnyOrderOfSteps) {
  std::mt19937_64 random(11);
  CallCounter counter;
  std::map<std::pair<std::uint32_t, std::int64_t>, std::uint32_t> least;
  for (int count = 0; count < 20000; ++count) {
    const std::uint32_t mode = random() % 3;
    const auto step = static_cast<std::int64_t>(random() % 9 == 0 ? random() : random() % 200);
    const std::uint32_t call = counter.next(mode, step);
    std::uint32_t& floor = least[{mode, step}];
    ASSERT_GE(call, floor);
    floor = call + 1;
  }
}

}  // namespace
}  // namespace tensortap::detail
