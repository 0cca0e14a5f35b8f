#include "tensortap/sdk/overview.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "support/flip_bits.h"
#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::testing {
namespace {

namespace fs = std::filesystem;
using detail::Overview;
using detail::Overviewer;

// Segments of 2,048 rows.
constexpr detail::StoreOptions small_segments{.memory_limit = 1U << 20U, .min_free = 0};

struct Cell {
  float low = NAN;
  float high = NAN;
  int marks = 0;

  bool operator==(const Cell& other) const {
    const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    return same(low, other.low) && same(high, other.high) && marks == other.marks;
  }
};
using Cells = std::map<std::pair<std::string, std::int64_t>, Cell>;

Cells cells_of(const Overview& overview) {
  Cells cells;
  for (std::size_t i = 0; i < overview.low.size(); ++i) {
    const Cell cell{overview.low[i], overview.high[i], overview.marks[i]};
    const std::size_t columns = overview.steps.size();
    if (cell != Cell{}) cells[{overview.names[i / columns], overview.steps[i % columns]}] = cell;
  }
  return cells;
}

/// Stores each value as a number and as statistics, and works out overviews the slow way.
class ModelRun {
 public:
  explicit ModelRun(const fs::path& path) : path_(path) { resume(); }

  void resume() {
    if (attempt_) attempt_->crash();
    attempt_ = std::make_unique<StoredAttempt>(path_, 0, small_segments);
    history_.emplace_back();
  }
  void add(const std::string& name, std::int64_t step, float value, const RecordOptions& options) {
    attempt_->stats(name, step, {value}, options);
    attempt_->tensor(name, step, {value}, options);
    if (options.mode != "train") return;
    auto& values = history_.back()[name][step][options.call];
    if (options.replaces) values.clear();
    values.push_back(value);
  }
  void commit() { attempt_->commit(); }

  [[nodiscard]] Cells expected(std::int64_t width, std::int64_t start, std::int64_t stop) const {
    const auto bucket = [&](std::int64_t step) {
      return step - (((step % width) + width) % width);
    };
    Cells cells;
    std::map<std::string, std::int64_t> taken_up;
    for (auto attempt = history_.rbegin(); attempt != history_.rend(); ++attempt) {
      for (const auto& [name, steps] : *attempt) {
        std::int64_t& end = taken_up.try_emplace(name, INT64_MAX).first->second;
        for (const auto& [step, calls] : steps) {
          if (step >= end || bucket(step) < bucket(start) || bucket(step) >= stop) continue;
          for (const auto& [call, values] : calls) include(cells[{name, bucket(step)}], values);
        }
        end = std::min(end, steps.begin()->first);
      }
    }
    return cells;
  }

 private:
  static void include(Cell& cell, const std::vector<float>& values) {
    for (const float value : values) {
      cell.marks |= (std::isnan(value) ? 1 : 0) | (std::isinf(value) ? 2 : 0);
      if (!std::isfinite(value)) continue;
      cell.low = std::fmin(cell.low, value);
      cell.high = std::fmax(cell.high, value);
    }
  }

  using Calls = std::map<std::uint32_t, std::vector<float>>;
  fs::path path_;
  std::unique_ptr<StoredAttempt> attempt_;
  std::vector<std::map<std::string, std::map<std::int64_t, Calls>>> history_;
};

class OverviewModelTest : public ::testing::TestWithParam<unsigned> {};

TEST_P(OverviewModelTest, ItEqualsThePlainAnswerWhileTheRunGrowsReplacesAndRollsBack) {
  std::mt19937 random(GetParam());
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const bool replaces = GetParam() % 2 == 1;
  const TempFolder folder;
  ModelRun run(folder.path());
  const Overviewer viewer{Reader(folder.path())};
  std::int64_t step = -100;
  for (int round = 0; round < 10; ++round) {
    if (round == 6) run.resume();
    if (round == 6 || round == 8) step -= below(150);
    for (const std::int64_t end = step + 20 + below(100); step < end; ++step) {
      for (int i = 0; i < 14; ++i) {
        const int rare = below(400);
        const float value = rare == 0 ? NAN : rare == 1 ? INFINITY : static_cast<float>(rare - 200);
        run.add("n" + std::to_string(below(4 + (round / 2))), step, value,
                {.mode = below(9) == 0 ? "validate" : "train",
                 .call = static_cast<std::uint32_t>(below(2)),
                 .replaces = replaces && round > 1 && below(2) == 0});
      }
    }
    run.commit();
    for (const char* stat : {"mean", ""}) {
      for (const std::size_t buckets : {6, 2000}) {
        const Overview all = viewer.overview("*", stat, {}, buckets);
        ASSERT_LE(all.steps.size(), buckets);
        ASSERT_EQ(cells_of(all), run.expected(all.width, -1000, 10000)) << round << stat;
      }
    }
    const Overview part = viewer.overview("*", "max", {.start = -20, .stop = 333}, 12);
    ASSERT_EQ(cells_of(part), run.expected(part.width, -20, 333)) << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, OverviewModelTest, ::testing::Range(0U, 4U));

class OverviewTest : public ::testing::Test {
 protected:
  static constexpr std::int64_t spike_step = 777;

  /// Three names in an order that is not the alphabet's, and one spike.
  static void fill(StoredAttempt& into, std::int64_t start, std::int64_t stop, float usual = 1) {
    for (std::int64_t step = start; step < stop; ++step) {
      into.stats("z", step, {usual, 0, -3});
      into.stats("a", step, {step == spike_step ? 1e9F : usual});
      into.stats("m", step, {usual});
    }
    into.commit();
  }
  [[nodiscard]] std::vector<fs::path> files(const char* extension) const {
    std::vector<fs::path> found;
    for (const auto& file : fs::directory_iterator(attempt.folder())) {
      if (file.path().extension() == extension) found.push_back(file.path());
    }
    std::ranges::sort(found);
    return found;
  }
  [[nodiscard]] Overview fresh(const char* stat = "absmax") const {
    return Overviewer(reader).overview("*", stat, {}, 6);
  }

  TempFolder folder;
  StoredAttempt attempt{folder.path(), 0, small_segments};
  Reader reader{folder.path()};
  Overviewer viewer{reader};
};

TEST_F(OverviewTest, AFirstLookScansOnlyTheOpenSegmentAndALaterOneOnlyNewRows) {
  fill(attempt, 0, 1500);
  const Overview first = viewer.overview("*", "absmax", {}, 6);
  EXPECT_EQ(first.names, (std::vector<std::string>{"z", "a", "m"}));
  EXPECT_EQ(first.width, 256U);
  EXPECT_EQ((cells_of(first)[{"a", 768}]), (Cell{1, 1e9F}));
  EXPECT_EQ(first.rows_scanned, 4500U % 2048);
  fill(attempt, 1500, 1510);
  EXPECT_EQ(viewer.overview("*", "absmax", {}, 6).rows_scanned, 30U);
  EXPECT_EQ(viewer.overview("*", "absmax", {}, 6).rows_scanned, 0U);
  EXPECT_EQ(viewer.overview("[am]", "absmax", {}, 6).names, (std::vector<std::string>{"a", "m"}));
}

TEST_F(OverviewTest, EachStatisticIsTheSameWithoutSummariesOrWithDamagedOnes) {
  fill(attempt, 0, 1365);
  attempt.finish();
  std::map<const char*, Cells> summarised;
  for (const char* stat : {"zero", "min", "max", "absmax", "mean", "std", "rms", "l2"}) {
    EXPECT_EQ(fresh(stat).rows_scanned, 0U);
    summarised[stat] = cells_of(fresh(stat));
  }
  const Cells expected = cells_of(fresh());
  const fs::path segment = files(".h5").front();
  // The summary is the last of the tables, and the commits follow them.
  const std::uint64_t end = detail::describe_segment(segment).value().locator.offsets.commits;
  int noticed = 0;
  for (std::uint64_t at = end - 1400; at < end; at += 2) {
    flip(segment, at, 0x40);
    const Overview overview = fresh();
    ASSERT_EQ(cells_of(overview), expected) << at;
    noticed += overview.rows_scanned > 0 ? 1 : 0;
    flip(segment, at, 0x40);
  }
  EXPECT_GT(noticed, 3);

  const TempFolder other;
  StoredAttempt unsealed(other.path());
  fill(unsealed, 0, 1365);
  for (const auto& [stat, cells] : summarised) {
    EXPECT_EQ(cells_of(Overviewer(Reader(other.path())).overview("*", stat, {}, 6)), cells) << stat;
  }
}

TEST_F(OverviewTest, ASummaryLeavesOutWhatWasReplaced) {
  for (int step = 0; step < 600; ++step) {
    attempt.stats("a", step, {NAN, 1e9F});
    attempt.stats("a", step, {2}, {.replaces = true});
  }
  attempt.finish();
  EXPECT_EQ(fresh().rows_scanned, 0U);
  for (const auto& [place, cell] : cells_of(fresh())) EXPECT_EQ(cell, (Cell{2, 2}));
}

TEST_F(OverviewTest, ALostSegmentIsCountedAndTheRestShown) {
  fill(attempt, 0, 1500);
  fs::remove(files(".h5").front());
  const Overview overview = fresh();
  EXPECT_EQ(overview.faults, 1U);
  const std::int64_t first_left = reader.steps("m").front();
  ASSERT_GT(first_left, overview.width);
  EXPECT_EQ(overview.steps.front(), first_left - (first_left % overview.width));
  EXPECT_EQ((cells_of(overview)[{"a", 768}].high), 1e9F);
}

TEST_F(OverviewTest, NeighboursShareALineWhereThereAreTooManyNames) {
  fill(attempt, 0, 1500);
  const Overview overview = viewer.overview("*", "max", {}, 32, 2);
  EXPECT_EQ(overview.names, (std::vector<std::string>{"z", "m"}));
  EXPECT_EQ(std::pair(overview.name_count, overview.names_per_line), std::pair(3UL, 2UL));
  EXPECT_EQ((cells_of(overview)[{"z", 768}]), (Cell{1, 1e9F}));
  EXPECT_EQ((cells_of(overview)[{"m", 768}]), (Cell{1, 1}));
}

TEST_F(OverviewTest, RanksCountByThemselvesAndTheLowestIsTheDefault) {
  StoredAttempt other(folder.path(), 3);
  fill(attempt, 0, 2, 1);
  fill(other, 0, 2, 5);
  const auto cell = [&](const Query& query) {
    return cells_of(viewer.overview("m", "max", query, 8))[{"m", 1}];
  };
  EXPECT_EQ(cell({}), (Cell{1, 1}));
  EXPECT_EQ(cell({.rank = 3}), (Cell{5, 5}));
  EXPECT_EQ(cell({.rank = all_ranks}), (Cell{1, 5}));
}

TEST_F(OverviewTest, NothingIsRememberedOfAnOverwrittenRun) {
  fill(attempt, 0, 10, 1);
  EXPECT_EQ(viewer.overview("m", "max", {}, 32).high.front(), 1);
  attempt.crash();
  fs::remove_all(attempt.folder());
  StoredAttempt again(folder.path());
  fill(again, 0, 10, 7);
  EXPECT_EQ(viewer.overview("m", "max", {}, 32).low, std::vector<float>(10, 7));
}

TEST_F(OverviewTest, ItFollowsThinningAndKeepsTheSpike) {
  const TempFolder other;
  StoredAttempt limited(other.path(), 0, {.max_size = 70'000, .min_free = 0});
  const Reader thinned(other.path());
  const Overviewer following(thinned);
  Cells cells;
  for (std::int64_t start = 0; start < 2000; start += 250) {
    fill(limited, start, start + 250);
    cells = cells_of(following.overview("*", "max", {}, 4096));
    ASSERT_EQ(cells, cells_of(Overviewer(thinned).overview("*", "max", {}, 4096)));
  }
  EXPECT_LT(cells.size(), 5000U);
  EXPECT_EQ((cells[{"a", spike_step}].high), 1e9F);
}

TEST_F(OverviewTest, StepsMayLieAtBothEndsOfTheirRange) {
  for (int i = 0; i < 1100; ++i) attempt.stats("a", i % 2 == 0 ? INT64_MIN : INT64_MAX, {2});
  attempt.finish();
  const Overview overview = viewer.overview("*", "max", {}, 2);
  EXPECT_EQ(overview.steps, (std::vector<std::int64_t>{INT64_MIN, 0}));
  EXPECT_EQ(overview.high, (std::vector<float>{2, 2}));
  EXPECT_THROW(std::ignore = viewer.overview("*", "max", {}, 1), BadValueError);
  EXPECT_THROW(std::ignore = viewer.overview("*", "median", {}, 2), BadValueError);
}

TEST_F(OverviewTest, AnOutlineKeepsSpikesEndsAndMarksAtTheirSteps) {
  fill(attempt, 0, 1000);
  attempt.stats("a", 500, {NAN}, {.call = 1});
  attempt.stats("a", 501, {-INFINITY, -4}, {.call = 1});
  attempt.commit();
  const std::vector<std::string> stats{"max", "min"};
  const detail::Outline found = detail::outline(reader, "a", stats, {}, 2);
  EXPECT_EQ(found.curves.at(0).steps, (std::vector<std::int64_t>{0, 512, spike_step, 999}));
  EXPECT_EQ(found.curves.at(0).values, (std::vector<double>{1, 1, 1e9, 1}));
  EXPECT_EQ(found.curves.at(1).steps.at(1), 501);
  EXPECT_EQ(found.curves.at(1).values.at(1), -4);
  EXPECT_EQ(found.marked_steps, std::vector<std::int64_t>{500});
  EXPECT_EQ(found.marks, std::vector<std::uint8_t>{3});
}

}  // namespace
}  // namespace tensortap::testing
