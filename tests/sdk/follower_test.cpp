#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/reader.h"

namespace tensortap::testing {
namespace {

using namespace std::chrono_literals;

class FollowerTest : public ::testing::Test {
 protected:
  TempFolder folder;
  StoredAttempt attempt{folder.path()};
  Reader reader{folder.path()};
};

TEST_F(FollowerTest, ItGivesOnlyNewMatchingRecordsAndTellsATimeoutFromTheEnd) {
  attempt.tensor("act/a", 0, {1});
  attempt.commit();
  Follower follower = reader.follow("act/*", {.mode = "train"});
  EXPECT_FALSE(follower.next(0ns));
  EXPECT_FALSE(follower.ended());

  attempt.tensor("loss", 1, {1});
  attempt.tensor("act/a", 1, {1}, {.mode = "validate"});
  attempt.stats("act/a", 2, {1, 3});
  attempt.tensor("act/a", 3, {1});
  attempt.finish();
  EXPECT_EQ(follower.next(0ns).value().stats.value().mean, 2);
  EXPECT_EQ(follower.next(0ns).value().step, 3);
  EXPECT_FALSE(follower.next(0ns));
  EXPECT_TRUE(follower.ended());
}

TEST_F(FollowerTest, ItSeesNewRanksAndAttemptsAndEndsWithTheLast) {
  Follower follower = reader.follow();
  EXPECT_FALSE(follower.next(0ns));
  StoredAttempt other(folder.path(), 5);
  other.tensor("x", 0, {1});
  other.commit();
  EXPECT_EQ(follower.next(0ns).value().rank, 5);
  attempt.crash();
  EXPECT_FALSE(follower.next(0ns));
  EXPECT_FALSE(follower.ended());

  StoredAttempt resumed(folder.path());
  resumed.tensor("x", 0, {1});
  resumed.finish();
  other.finish();
  EXPECT_EQ(follower.next().value().attempt, 1);
  EXPECT_FALSE(follower.next());
}

TEST_F(FollowerTest, ItSkipsAHiddenRecordThatItHasNotYetGiven) {
  Follower follower = reader.follow();
  attempt.stats("g", 0, {1});
  attempt.commit();
  EXPECT_EQ(follower.next(0ns).value().stats.value().max, 1);
  attempt.stats("g", 0, {2}, {.replaces = true});
  attempt.writer().seal();
  attempt.stats("g", 0, {3}, {.replaces = true});
  attempt.finish();
  EXPECT_EQ(follower.next().value().stats.value().max, 3);
  EXPECT_FALSE(follower.next());
}

TEST_F(FollowerTest, RacingTheWriterItGivesEveryRecordInOrder) {
  constexpr std::uint64_t count = 12'000;
  Follower follower = reader.follow();
  std::atomic<std::uint64_t> given = 0;
  const std::jthread writer([&](const std::stop_token& stop) {
    for (std::uint64_t i = 0; i < count; ++i) {
      const auto step = static_cast<std::int64_t>(i);
      if (i % 3 == 0) attempt.stats("x", step, {1});
      if (i % 3 != 0) attempt.tensor("x", step, ramp(i % 3 == 1 ? 1 : 50, step));
      if (i % 7 == 0) attempt.commit();
      // Wait for the follower now and then, so that it is surely reading a live tail.
      while (i % 700 == 0 && given < i && !stop.stop_requested()) std::this_thread::yield();
    }
    attempt.finish();
  });
  while (const auto record = follower.next(60s)) {
    ASSERT_EQ(record->seq, given++);
    if (record->kind == Kind::tensor) {
      ASSERT_EQ(record->values<float>()[0], record->step);
    }
  }
  EXPECT_EQ(given, count);
}

}  // namespace
}  // namespace tensortap::testing
