#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <random>
#include <thread>

#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/reducer.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/survey.h"
#include "tensortap/storage/ledger.h"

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
  constexpr std::uint64_t limit = 200'000;
  StoredAttempt attempt(run.path(), 0, {.max_size = limit, .min_free = 0});
  const std::map<std::int64_t, float> odd{{1003, 99}, {2005, -99}, {3007, NAN}, {4009, INFINITY}};
  for (int step = 0; step < steps; ++step) {
    attempt.stats("x", step, {std::sin(static_cast<float>(step))});
    attempt.stats("x", step, {odd.contains(step) ? odd.at(step) : 0}, {.call = 1});
    if (step % 100 == 0) attempt.tensor("loss", step, {1});
    if (step % 100 == 0) attempt.commit();
  }
  attempt.finish();
  EXPECT_LE(size_of(attempt.folder()), limit);

  const Reader reader(run.path());
  EXPECT_EQ(reader.stats("x", 1003).value().max, 99);
  EXPECT_EQ(reader.stats("x", 2005).value().min, -99);
  EXPECT_EQ(reader.stats("x", 3007).value().nan, 1U);
  EXPECT_EQ(reader.stats("x", 4009).value().posinf, 1U);
  const Curve counts = reader.series("x", "count");
  EXPECT_EQ(std::ranges::count(counts.values, 2), std::ssize(counts.values));
  EXPECT_EQ(counts.steps.front(), 0);
  EXPECT_EQ(reader.steps("x", {.start = steps - 200}).size(), 200U);
  EXPECT_LT(counts.steps.size(), steps / 2U);
  EXPECT_EQ((2 * counts.steps.size()) + removed(reader, "x", "thinned"), 2U * steps);
  EXPECT_EQ(reader.series("loss").steps.size(), 100U);
  EXPECT_EQ(reader.status().stored, (2U * steps) + 100);
}

TEST(Retention, HistogramsAreThinnedToo) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.max_size = 60'000, .min_free = 0});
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

TEST(Retention, TheLimitHoldsForManyNamesThatTurnToNaNAndKeepsWhereThatBegan) {
  constexpr std::uint64_t limit = 200'000;
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.max_size = limit, .min_free = 0});
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  for (int step = 0; step < 150; ++step) {
    for (int name = 0; name < 100; ++name) {
      const float last = step >= 37 + (name % 50) ? NAN : 0;
      attempt.stats("x" + std::to_string(name), step, {normal(random), normal(random), last});
    }
    attempt.commit();
    ASSERT_LE(size_of(attempt.folder()), limit) << step;
  }
  EXPECT_EQ(attempt.writer().warnings().size_limit, "");
  const Reader reader(run.path());
  EXPECT_GT(removed(reader, "x0", "thinned"), 75U);
  for (int name = 0; name < 100; name += 7) {
    const Curve nans = reader.series("x" + std::to_string(name), "nan");
    EXPECT_EQ(nans.steps.at(std::ranges::find(nans.values, 1) - nans.values.begin()),
              37 + (name % 50));
    EXPECT_TRUE(reader.stats("x" + std::to_string(name), 37));
  }
}

TEST(Retention, ALimitThatCannotBeMetIsReportedAndTheNumbersStay) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.max_size = 5000, .min_free = 0});
  for (int step = 0; step < 600; ++step) {
    attempt.tensor("loss", step, {std::sin(static_cast<float>(step))});
    attempt.stats("x", step, {1});
  }
  attempt.finish();
  EXPECT_TRUE(attempt.writer().warnings().size_limit.starts_with("store.max_size cannot be met"));
  EXPECT_EQ(Reader(run.path()).series("loss").steps.size(), 600U);
  EXPECT_EQ(detail::read_ledger(attempt.folder()).of(detail::Series::stats).size(), 1U);
}

TEST(Retention, AnyReducersResultsAreThinnedByKindEvenInParts) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.max_size = 250'000, .min_free = 0});
  std::mt19937 random(0);
  std::vector<std::byte> payload;
  for (int step = 0; step < 200; ++step) {
    for (const auto* reducer : {&detail::maximum_reducer, &detail::norm_ratio_reducer}) {
      const std::int64_t dim = 0;
      const std::int64_t cells = reducer == &detail::maximum_reducer ? 600 : 1;
      SummaryArray summary = detail::empty_summary(*reducer, {&dim, 1}, {&cells, 1});
      std::ranges::generate(summary.numbers,
                            [&] { return 1 + std::generate_canonical<double, 53>(random); });
      if (step == 21 && cells > 1) summary.numbers[5] = 99;
      if (step == 23 && cells > 1) summary.numbers[5] = NAN;
      detail::encode_summary(summary, payload);
      detail::Piece whole = attempt.piece("x", step, payload, {cells});
      whole.kind = reducer->kind;
      whole.series = detail::Series::summaries;
      for (std::size_t at = 0; at < payload.size(); at += 4096) {
        attempt.append(
            StoredAttempt::fragment(whole, at, std::min<std::size_t>(4096, payload.size() - at)));
      }
    }
  }
  attempt.finish();
  EXPECT_LE(size_of(attempt.folder()), 250'000U);
  const Reader reader(run.path());
  for (const Kind kind : {detail::maximum_reducer.kind, detail::norm_ratio_reducer.kind}) {
    EXPECT_EQ(
        reader.steps("x", {.kind = kind}).size() + reader.gaps("x", {.kind = kind}).at(0).count,
        200U);
  }
  const auto steps = reader.steps("x", {.kind = detail::maximum_reducer.kind});
  EXPECT_TRUE(std::ranges::includes(steps, std::array<std::int64_t, 2>{21, 23}));
  Follower follower = reader.follow("x", {}, true);
  while (follower.next()) {
  }  // which raises for a record that lacks a part
}

TEST(Retention, ALiveReaderMeetsNoErrorAndNoRepeat) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.max_size = 150'000, .min_free = 0});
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

TEST(MinFree, WholeTensorsAreRefusedWholeWhileNumbersGoOn) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.min_free = std::uint64_t{1} << 62U});
  const detail::Piece whole = attempt.tensor_piece("x", 0, ramp(2048, 0));
  attempt.append(StoredAttempt::fragment(whole, 0, 4096));
  attempt.tensor("loss", 0, {1});
  attempt.writer().commit();
  EXPECT_NE(attempt.writer().warnings().low_disk.find("store.min_free"), std::string::npos);

  detail::AttemptWriter with_room(attempt.folder(), {.min_free = 1});
  with_room.append(2, StoredAttempt::fragment(whole, 4096, 4096));
  with_room.append(3, attempt.tensor_piece("x", 1, ramp(2, 0)));
  with_room.commit();
  const Reader reader(run.path());
  EXPECT_EQ(reader.steps("x"), std::vector<std::int64_t>{1});
  EXPECT_EQ(removed(reader, "x", "low_disk"), 1U);
  EXPECT_EQ(std::pair(with_room.stored(), with_room.refused()), std::pair(2UL, 1UL));
  EXPECT_TRUE(reader.load("loss", 0));
}

}  // namespace
}  // namespace tensortap::testing
