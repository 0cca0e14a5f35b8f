#include "drain/growth.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>

namespace tensortap::writer {
namespace {

constexpr std::uint64_t one_mib = std::uint64_t{1} << 20U;

/// An attempt that has grown by 1 MiB a second, on a disk that had `room` MiB.
Growth grown_for(std::uint64_t seconds, std::uint64_t room) {
  Growth growth;
  for (std::uint64_t second = 0; second <= seconds; ++second) {
    growth.add_sample(detail::Clock::time_point(std::chrono::seconds(second)), second * one_mib,
                      (room - second) * one_mib);
  }
  return growth;
}

TEST(Growth, TheWarningComesEarlyAndSaysTheRateAndTheTimeLeft) {
  EXPECT_EQ(grown_for(0, 11'100).bytes_per_second(), std::nullopt);
  EXPECT_EQ(grown_for(100, 11'100).warning(1), "");
  EXPECT_THAT(grown_for(300, 11'100).warning(1),
              ::testing::StartsWith(
                  "The run grows by 3.5 GiB an hour. At that rate the disk is full in 3h."));
  EXPECT_THAT(grown_for(100, 14'500).warning(4), ::testing::HasSubstr("full in 60min"));
}

TEST(Growth, ARunThatHasStoppedGrowingGetsNoWarning) {
  Growth growth = grown_for(300, 11'100);
  for (int minute = 6; minute < 60; ++minute) {
    growth.add_sample(detail::Clock::time_point(std::chrono::minutes(minute)), 300 * one_mib,
                      10'800 * one_mib);
  }
  EXPECT_EQ(growth.bytes_per_second(), 0);
  EXPECT_EQ(growth.warning(1), "");
}

}  // namespace
}  // namespace tensortap::writer
