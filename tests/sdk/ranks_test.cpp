#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cmath>
#include <deque>

#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/overview.h"
#include "tensortap/storage/name_index.h"

namespace tensortap::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Floats = std::vector<float>;
using Values = std::vector<double>;

const Query all{.rank = all_ranks};

/// Rank `rank`'s `each` elements of a vector that `ranks` share evenly.
RecordOptions shard(int rank, int ranks, int each = 2) {
  return {
      .attributes = fmt::format(
          R"json({{"shard":{{"shape":[{}],"mesh":[{}],"ranks":[[0,{},1]],"coordinate":[{}],)json"
          R"json("placements":["shard(0)"],"slices":[[[{},{}]]]}}}})json",
          ranks * each, ranks, ranks, rank, rank * each, (rank + 1) * each)};
}

class RanksTest : public ::testing::Test {
 protected:
  RanksTest() { detail::create_run(folder.path()); }

  /// Stores shards that hold `value` throughout, from step `start` to before `stop`.
  StoredAttempt& record(int rank, int ranks, int start, int stop, float value) {
    StoredAttempt& attempt = attempts.emplace_back(folder.path(), rank);
    for (int step = start; step < stop; ++step) {
      attempt.tensor("param/w", step, Floats(4 / ranks, value), shard(rank, ranks, 4 / ranks));
    }
    attempt.commit();
    return attempt;
  }
  Reader reader() { return Reader(folder.path()); }
  Floats whole(std::int64_t step) {
    const Record record = reader().load("param/w", step, all).value();
    return {record.values<float>().begin(), record.values<float>().end()};
  }

  TempFolder folder;
  std::deque<StoredAttempt> attempts;
};

TEST_F(RanksTest, ACurveWaitsForALiveRankAndFailsForOneThatHasEnded) {
  record(0, 2, 0, 3, 1);
  StoredAttempt& slow = record(1, 2, 0, 2, 3);
  EXPECT_EQ(reader().series("param/w", "mean", all).values, (Values{2, 2}));
  const auto lacks = ThrowsMessage<Error>(HasSubstr("step 2 lacks the shard of rank 1"));
  EXPECT_THAT([&] { whole(2); }, lacks);
  slow.crash();
  EXPECT_THAT([&] { (void)reader().series("param/w", "mean", all); }, lacks);
  EXPECT_EQ(reader().series("param/w", "mean", {.rank = all_ranks, .stop = 2}).values.size(), 2U);
  const std::vector<std::string> stats{"mean"};
  EXPECT_EQ(detail::outline(reader(), "param/w", stats, all, 8).curves[0].values, (Values{2, 2}));
}

TEST_F(RanksTest, AStepThatALiveRankHasPassedIsLost) {
  record(0, 2, 0, 3, 1);
  record(1, 2, 1, 3, 3);
  EXPECT_THAT([&] { (void)reader().series("param/w", "mean", all); },
              ThrowsMessage<Error>(HasSubstr("step 0 lacks the shard of rank 1")));
}

TEST_F(RanksTest, ShardsOfTwoLaunchesNeverMix) {
  record(0, 2, 0, 4, 1).crash();
  record(1, 2, 0, 4, 2).crash();
  record(1, 2, 1, 2, 20);
  record(0, 2, 1, 3, 10);
  EXPECT_EQ(whole(0), (Floats{1, 1, 2, 2}));
  EXPECT_EQ(whole(1), (Floats{10, 10, 20, 20}));
  EXPECT_THAT([&] { whole(2); }, ThrowsMessage<Error>(HasSubstr("shard of rank 1")));
  EXPECT_EQ(whole(3), (Floats{1, 1, 2, 2}));
  EXPECT_EQ(reader().series("param/w", "max", all).values, (Values{2, 20}));
  EXPECT_EQ(reader().series("param/w", "max", {.rank = all_ranks, .attempt = 0}).values,
            Values(4, 2));
}

TEST_F(RanksTest, AJobMayShrinkAndGrowAgain) {
  for (int rank = 0; rank < 4; ++rank) record(rank, 4, 0, 4, 1).crash();
  for (int rank = 0; rank < 2; ++rank) record(rank, 2, 1, 4, 2).crash();
  for (int rank = 3; rank >= 0; --rank) record(rank, 4, 3, 5, 3);
  EXPECT_EQ(reader().series("param/w", "mean", all).values, (Values{1, 2, 2, 3, 3}));
  EXPECT_EQ(reader().series("param/w", "count", all).values, Values(5, 4));
  EXPECT_EQ(whole(2), Floats(4, 2));
}

TEST_F(RanksTest, RanksThatShardDifferentlyAreAnError) {
  for (int rank = 0; rank < 2; ++rank) record(rank, 2, 0, 1, 1);
  record(3, 4, 0, 1, 1);
  EXPECT_THAT([&] { (void)reader().stats("param/w", 0, all); },
              ThrowsMessage<Error>(HasSubstr("in different ways")));
}

TEST_F(RanksTest, AnIndexKeepsShardsApartFromReplicas) {
  constexpr int steps = 8 * detail::min_indexed_rows;
  for (int rank = 0; rank < 2; ++rank) {
    StoredAttempt attempt(folder.path(), rank);
    for (int step = 0; step < steps; ++step) {
      attempt.stats("grad/w", step, {1, 2}, step % 3 == 0 ? RecordOptions{} : shard(rank, 2));
    }
    attempt.commit();
    attempt.finish();
  }
  Values counts;
  for (int step = 0; step < steps; ++step) counts.push_back(step % 3 == 0 ? 2 : 4);
  EXPECT_EQ(reader().series("grad/w", "count", all).values, counts);
}

TEST_F(RanksTest, EachCallIsATensorOfItsOwn) {
  for (int rank = 0; rank < 2; ++rank) {
    StoredAttempt attempt(folder.path(), rank);
    RecordOptions options = shard(rank, 2);
    attempt.tensor("act/x", 0, {9, 9}, options);
    options.replaces = true;
    attempt.tensor("act/x", 0, {1, 1}, options);
    options.call = 1;
    attempt.tensor("act/x", 0, {3, 3}, options);
    attempt.commit();
  }
  EXPECT_EQ(reader().stats("act/x", 0, all).value().mean, 2);
  EXPECT_EQ(reader().load("act/x", 0, all).value().values<float>()[3], 3);
  const std::vector<Record> calls = reader().load_all("act/x", 0, all);
  ASSERT_EQ(calls.size(), 2U);
  EXPECT_EQ(calls[0].values<float>()[3], 1);
}

TEST_F(RanksTest, ATotalKeepsANanAndNoticesALostNorm) {
  const RecordOptions norm{.attributes = R"({"norm":"n"})"};
  for (int rank = 0; rank < 2; ++rank) {
    StoredAttempt attempt(folder.path(), rank);
    const float broken = rank == 0 ? HUGE_VALF : std::nanf("");
    attempt.tensor("n/act/a", 0, {broken}, norm);
    attempt.tensor("n/__all__", 0, {broken}, norm);
    attempt.tensor("n/act/a", 1, {3}, norm);
    if (rank == 0) attempt.tensor("n/act/b", 1, {4}, norm);
    attempt.tensor("n/__all__", 1, {5}, norm);
    attempt.commit();
  }
  EXPECT_EQ(reader().stats("n/__all__", 0, all).value().nan, 1U);
  EXPECT_THAT([&] { (void)reader().series("n/__all__", {}, all); },
              ThrowsMessage<Error>(HasSubstr("rank 1 lacks some of the norms")));
}

TEST_F(RanksTest, PlainStateIsAReplicaOnlyIfItAgreesToWithinRounding) {
  for (int rank = 0; rank < 2; ++rank) {
    StoredAttempt attempt(folder.path(), rank);
    const auto own = static_cast<float>(rank);
    for (const char* name : {"param/w", "buffer/b"}) {
      attempt.tensor(name, 0, {1, 2 + (own * 0x1p-22F)});
      attempt.tensor(name, 1, {1, 2 + own});
    }
    attempt.tensor("param/w", 2, {1 + own, 2 - own});
    attempt.commit();
  }
  const auto differs = ThrowsMessage<Error>(HasSubstr("param/w differs between ranks 0 and 1"));
  EXPECT_EQ(whole(0), (Floats{1, 2}));
  EXPECT_THAT([&] { whole(1); }, differs);
  EXPECT_THAT([&] { whole(2); }, differs);
  EXPECT_THAT([&] { (void)reader().histogram("param/w", 1, all); }, differs);
  EXPECT_THAT([&] { (void)reader().series("param/w", "max", all); }, differs);
  EXPECT_EQ(reader().series("buffer/b", "max", all).values, (Values{2, 2}));

  const std::vector<std::string> stats{"max"};
  const auto drawn = detail::outline(reader(), "param/w", stats, {.rank = all_ranks, .stop = 2}, 8);
  EXPECT_EQ(drawn.curves[0].values, Values{2});
  EXPECT_THAT(drawn.problem, HasSubstr("at step 1"));
}

TEST_F(RanksTest, PeersThatHoldTheSameActivationCountOnce) {
  for (int rank = 0; rank < 4; ++rank) {
    StoredAttempt attempt(folder.path(), rank);
    const int group = rank / 2;
    const RecordOptions peers{.attributes = fmt::format(R"({{"peers":{}}})", 2 * group)};
    attempt.stats("act/x", 0, {1, static_cast<float>(group)}, peers);
    attempt.stats("act/x", 1, {1, static_cast<float>(rank)}, peers);
    attempt.commit();
  }
  EXPECT_EQ(reader().series("act/x", "count", all).values, (Values{4, 8}));
}

TEST_F(RanksTest, SlicesOutsideTheTensorAreRefused) {
  StoredAttempt attempt(folder.path());
  RecordOptions options = shard(0, 2);
  options.attributes.replace(options.attributes.find("[[[0,2]]]"), 9, "[[[3,5]]]");
  attempt.tensor("param/w", 0, {1, 2}, options);
  attempt.commit();
  EXPECT_THROW(whole(0), DamageError);
  EXPECT_TRUE(reader().load("param/w", 0));
}

TEST_F(RanksTest, OpenFilesDoNotGrowWithTheRanks) {
  constexpr int ranks = 40;
  for (int rank = 0; rank < ranks; ++rank) {
    StoredAttempt attempt(folder.path(), rank);  // its segments stay open, as a live rank's are
    attempt.tensor("param/w", 0, {1, 2}, shard(rank, ranks));
    attempt.stats("param/w", 0, {1, 2}, shard(rank, ranks));
    attempt.commit();
  }
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  const auto in_use = std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  const rlimit tight{static_cast<rlim_t>(in_use) + 8, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &tight), 0);
  EXPECT_NO_THROW({
    EXPECT_EQ(whole(0).size(), 2U * ranks);
    EXPECT_EQ(reader().series("param/w", "count", all).values, Values{2 * ranks});
    EXPECT_EQ(reader().status().stored, 2U * ranks);
    EXPECT_EQ(detail::Overviewer(reader()).overview("*", "max", all, 8).high, Floats{2});
  });
  ::setrlimit(RLIMIT_NOFILE, &usual);
}

}  // namespace
}  // namespace tensortap::testing
