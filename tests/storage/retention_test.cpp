#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/survey.h"

namespace tensortap::testing {
namespace {
namespace fs = std::filesystem;

constexpr std::uint64_t max_size = 1 << 20;
constexpr detail::StoreOptions limited{.max_size = max_size, .min_free = 0};

std::uint64_t size_of(const fs::path& folder) {
  std::uint64_t size = 0;
  for (const auto& file : fs::recursive_directory_iterator(folder)) {
    if (file.is_regular_file()) size += file.file_size();
  }
  return size;
}

std::uint64_t removed(const Reader& reader, const std::string& name, const std::string& reason) {
  std::uint64_t count = 0;
  for (const Gap& gap : reader.gaps(name)) count += gap.reason == reason ? gap.count : 0;
  return count;
}

TEST(Retention, TheOldestTensorsExpireAndTheCurvesStay) {
  const TempFolder run;
  for (const int first : {0, 100}) {
    StoredAttempt attempt(run.path(), 0, limited);
    for (int step = first; step < first + 100; ++step) {
      attempt.tensor("big", step, ramp(4000, step));
      attempt.tensor("loss", step, {1});
      attempt.stats("big", step, {1});
      attempt.commit();
      ASSERT_LE(size_of(attempt.folder().parent_path()), max_size);
    }
  }
  const Reader reader(run.path());
  const auto steps = reader.steps("big", {.kind = Kind::tensor});
  ASSERT_GT(steps.size(), 20U);
  EXPECT_EQ(steps.front() + std::ssize(steps), 200);
  EXPECT_FALSE(reader.load("big", steps.front() - 1));
  EXPECT_EQ(std::ssize(steps) + removed(reader, "big", "expired"), 200U);
  EXPECT_EQ(reader.gaps("big").back().last_step, steps.front() - 1);
  EXPECT_EQ(reader.series("loss").steps.size(), 200U);
  EXPECT_EQ(reader.series("big", "max").steps.size(), 200U);
  EXPECT_EQ(reader.status().stored, 600U);
  EXPECT_TRUE(detail::verify(reader).damage.empty());
}

TEST(Retention, RanksShareTheLimit) {
  const TempFolder run;
  std::array attempts{StoredAttempt(run.path(), 0, limited), StoredAttempt(run.path(), 1, limited)};
  for (int step = 0; step < 60; ++step) {
    for (StoredAttempt& attempt : attempts) attempt.tensor("big", step, ramp(4000, step));
  }
  for (StoredAttempt& attempt : attempts) attempt.finish();
  EXPECT_LE(size_of(run.path()), max_size + 1024);
  EXPECT_TRUE(Reader(run.path()).load("big", 50, {.rank = 1}));
}

TEST(Retention, ThinningKeepsExtremesNonFiniteValuesAndWholeSteps) {
  constexpr int steps = 10'000;
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, limited);
  const std::map<std::int64_t, float> odd{{1003, 99}, {2005, -99}, {3007, NAN}, {4009, INFINITY}};
  for (int step = 0; step < steps; ++step) {
    attempt.stats("x", step, {std::sin(static_cast<float>(step))});
    attempt.stats("x", step, {odd.contains(step) ? odd.at(step) : 0}, {.call = 1});
    if (step % 100 == 0) attempt.tensor("loss", step, {1});
    if (step % 100 == 0) attempt.commit();
  }
  attempt.finish();
  EXPECT_LE(size_of(attempt.folder()), max_size);

  const Reader reader(run.path());
  EXPECT_EQ(reader.stats("x", 1003).value().max, 99);
  EXPECT_EQ(reader.stats("x", 2005).value().min, -99);
  EXPECT_EQ(reader.stats("x", 3007).value().nan, 1U);
  EXPECT_EQ(reader.stats("x", 4009).value().posinf, 1U);
  const Curve counts = reader.series("x", "count");
  EXPECT_EQ(std::ranges::count(counts.values, 2), std::ssize(counts.values));
  EXPECT_EQ(counts.steps.front(), 0);
  EXPECT_EQ(reader.steps("x", {.start = steps - 200}).size(), 200U);
  EXPECT_EQ((2 * counts.steps.size()) + removed(reader, "x", "thinned"), 2U * steps);
  EXPECT_EQ(reader.series("loss").steps.size(), 100U);
  EXPECT_EQ(reader.status().stored, (2U * steps) + 100);
}

TEST(Retention, HistogramsAreThinnedToo) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.max_size = 300'000, .min_free = 0});
  detail::BinCounts bins;
  std::vector<std::byte> payload;
  for (int step = 0; step < 2500; ++step) {
    const float value = step == 77 ? NAN : (step == 99 ? 1e9F : 1);
    bins.clear();
    bins.add({.data = &value});
    bins.encode(payload);
    detail::Piece piece = attempt.piece("h", step, payload, {});
    piece.kind = Kind::histogram;
    piece.series = detail::Series::histograms;
    attempt.append(piece);
  }
  attempt.finish();
  const Reader reader(run.path());
  EXPECT_FALSE(reader.histogram("h", 78));
  EXPECT_EQ(reader.histogram("h", 77).value().nan, 1U);
  EXPECT_GT(reader.histogram("h", 99).value().edges.back(), 1e9);
  EXPECT_EQ(reader.steps("h").size() + removed(reader, "h", "thinned"), 2500U);
}

TEST(Retention, ALiveReaderMeetsNoErrorAndNoRepeat) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.max_size = 600'000, .min_free = 0});
  const Reader reader(run.path());
  Follower follower = reader.follow("s");
  std::atomic<bool> done = false;
  std::atomic<int> rounds = 0;
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int step = 0; (step < 6000 || rounds < 30) && !stop.stop_requested(); ++step) {
      attempt.stats("s", step, {static_cast<float>(step)});
      if (step % 50 != 0) continue;
      const detail::Piece whole = attempt.tensor_piece("t", step, ramp(3072, step));
      for (std::size_t at = 0; at < whole.total_size; at += 4096) {
        attempt.append(StoredAttempt::fragment(whole, at, 4096));
      }
      attempt.commit();
    }
    attempt.finish();
    done = true;
  });
  std::int64_t followed = -1;
  for (; !done; ++rounds) {
    const Curve curve = reader.series("s", "max");
    ASSERT_TRUE(std::ranges::equal(curve.steps, curve.values));
    ASSERT_EQ(std::ranges::adjacent_find(curve.steps, std::greater_equal{}), curve.steps.end());
    const Curve counts = reader.series("s", "count");
    ASSERT_EQ(std::ranges::count(counts.values, 1), std::ssize(counts.values));
    for (const std::int64_t step : reader.steps("t")) {
      if (const auto record = reader.load("t", step)) {
        ASSERT_EQ(record->values<float>()[2048], static_cast<float>(step + 256));
      }
    }
    if (const auto record = follower.next(std::chrono::seconds(0))) {
      ASSERT_GT(record->step, std::exchange(followed, record->step));
    }
  }
  while (const auto record = follower.next()) {
    ASSERT_GT(record->step, std::exchange(followed, record->step));
  }
  EXPECT_EQ(followed, reader.steps("s").back());
  EXPECT_GT(removed(reader, "s", "thinned"), 0U);
  EXPECT_GT(removed(reader, "t", "expired"), 0U);
}

TEST(MinFree, StoringIsRefusedWithTheCauseAndResumes) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.min_free = std::uint64_t{1} << 62U});
  const detail::Piece piece = attempt.tensor_piece("x", 0, ramp(1, 0));
  try {
    attempt.append(piece);
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("store.min_free"), std::string::npos);
  }
  detail::AttemptWriter writer(attempt.folder(), {.min_free = 1});
  writer.append(0, piece);
  writer.commit();
  EXPECT_TRUE(Reader(run.path()).load("x", 0));
}

}  // namespace
}  // namespace tensortap::testing
