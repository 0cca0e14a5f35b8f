// Random runs, whose every answer is compared with a plain list of what was stored.
#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <set>

#include "support/flip_bits.h"
#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/curves.h"
#include "tensortap/sdk/scan.h"
#include "tensortap/sdk/survey.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::testing {
namespace {
namespace fs = std::filesystem;

struct Stored {
  int attempt;
  std::uint64_t seq;
  Kind kind;
  std::uint32_t call;
  std::vector<float> values;
};
using Key = std::pair<std::string, std::string>;  // name, mode
using History = std::map<std::int64_t, std::vector<Stored>>;
using Model = std::map<Key, History>;

void store_random(StoredAttempt& attempt, int number, std::int64_t step, std::mt19937& random,
                  Model& model) {
  const auto pick = [&](unsigned count) { return static_cast<std::uint32_t>(random() % count); };
  const std::string name(1, static_cast<char>('a' + pick(4)));
  const RecordOptions options{pick(5) == 0 ? "validate" : "train", pick(2), pick(8) == 0};
  const Kind kind = name == "a" || pick(3) == 0 ? Kind::tensor : Kind::stats;
  const auto values = ramp(name == "a" || pick(2) == 0 ? 1 : 2 + pick(3), pick(1000));
  const detail::Piece piece = kind == Kind::stats
                                  ? attempt.stats_piece(name, step, values, options)
                                  : attempt.tensor_piece(name, step, values, options);
  attempt.append(piece);
  auto& records = model[{name, options.mode}][step];
  std::erase_if(records, [&](const Stored& old) {
    return options.replaces && old.attempt == number && old.kind == kind &&
           old.call == options.call;
  });
  records.push_back({number, piece.seq, kind, options.call, values});
}

Model make_run(const fs::path& run, unsigned seed) {
  std::mt19937 random(seed);
  Model model;
  for (int number = 0; number < 2; ++number) {
    StoredAttempt attempt(run, 0, {.memory_limit = 1 << 20, .min_free = 0});
    std::int64_t step = number * 400;
    for (int i = 0; i < 9000 / (number + 1); ++i) {
      if (random() % 12 == 0) ++step;
      if (seed % 2 == 1 && random() % 3000 == 0) step -= 40;
      store_random(attempt, number, step, random, model);
      if (random() % 100 == 0) attempt.commit();
      if (i == 3500) {
        attempt.commit();
        attempt.restart();
      }
    }
    attempt.commit();
    if (number == 0) attempt.finish();
  }
  return model;
}

const Stored* latest_tensor(const std::vector<Stored>& records, int attempt) {
  const Stored* latest = nullptr;
  for (const Stored& record : records) {
    if (record.kind != Kind::tensor || record.attempt != attempt) continue;
    if (latest == nullptr || record.call >= latest->call) latest = &record;
  }
  return latest;
}

std::optional<Stats> merged_stats(const std::vector<Stored>& records, int attempt) {
  for (const Kind kind : {Kind::stats, Kind::tensor}) {
    std::vector<float> all;
    for (const Stored& record : records) {
      if (record.kind != kind || record.attempt != attempt) continue;
      all.insert(all.end(), record.values.begin(), record.values.end());
    }
    if (!all.empty()) return stats_of(all);
  }
  return std::nullopt;
}

Curve expected_curve(const History& history, std::string_view stat, const Query& query) {
  Curve curve;
  int attempt = 0;
  for (const auto& [step, records] : history) {
    attempt = std::max(attempt, records.back().attempt);
    if (step < query.start.value_or(step) || step >= query.stop.value_or(step + 1)) continue;
    const auto stats = merged_stats(records, attempt);
    if (!stats) continue;
    curve.steps.push_back(step);
    curve.values.push_back(detail::stat_field(stat.empty() ? "mean" : stat).read(*stats));
  }
  return curve;
}

void expect_curve(const Reader& reader, const Key& key, const History& history,
                  std::string_view stat, const Query& query) {
  const Curve expected = expected_curve(history, stat, query);
  const Curve curve = reader.series(key.first, stat, query);
  ASSERT_EQ(curve.steps, expected.steps) << key.first << ' ' << stat;
  for (std::size_t i = 0; i < curve.values.size(); ++i) {
    ASSERT_NEAR(curve.values[i], expected.values[i], 1e-4) << stat << " at " << curve.steps[i];
  }
}

void expect_step(const Reader& reader, const Key& key, std::int64_t step,
                 const std::vector<Stored>& records) {
  const Query query{.mode = key.second};
  const Stored* latest = latest_tensor(records, 1);
  if (latest == nullptr) latest = latest_tensor(records, 0);
  const auto record = reader.load(key.first, step, query);
  ASSERT_EQ(record.has_value(), latest != nullptr);
  if (record) {
    EXPECT_TRUE(std::ranges::equal(record->values<float>(), latest->values));
  }
  EXPECT_EQ(std::ssize(reader.load_all(key.first, step, query)),
            std::ranges::count(records, Kind::tensor, &Stored::kind));
  EXPECT_EQ(reader.stats(key.first, step, query).value().count,
            merged_stats(records, records.back().attempt).value().count);
}

void expect_answers(const Reader& reader, const Model& model) {
  for (const auto& [key, history] : model) {
    std::vector<std::int64_t> steps;
    for (const auto& [step, records] : history) {
      steps.push_back(step);
      if (step % 23 == 0) expect_step(reader, key, step, records);
    }
    EXPECT_EQ(reader.steps(key.first, {.mode = key.second}), steps);
    if (key.first == "a") expect_curve(reader, key, history, "", {.mode = key.second});
    expect_curve(reader, key, history, "absmax", {.mode = key.second});
  }
  const std::vector<std::string> stats{"std", "absmax"};
  const auto together = detail::read_curves(reader, "*", stats, {});
  ASSERT_EQ(together.size(), 4U);
  for (const auto& [name, curves] : together) {
    EXPECT_EQ(curves.at(1).values, reader.series(name, "absmax").values);
  }
  const Key key{"b", "train"};
  for (const detail::StatField& field : detail::stat_fields()) {
    expect_curve(reader, key, model.at(key), field.name, {.start = 150, .stop = 450});
  }
}

class ReaderModel : public ::testing::TestWithParam<unsigned> {
 protected:
  TempFolder folder;
  Model model = make_run(folder.path(), GetParam());
  Reader reader{folder.path()};
};

TEST_P(ReaderModel, AnswersAreTheSameWithGoodOrDamagedIndexes) {
  expect_answers(reader, model);
  int indexes = 0;
  for (const auto& file : fs::recursive_directory_iterator(folder.path())) {
    if (file.path().extension() != ".h5") continue;
    const auto segment = detail::describe_segment(file);
    if (!segment || !segment->commit.has(detail::Commit::compact)) continue;
    // The directory's words: its own two, two more, the records' four and three for each chunk,
    // and the four of the curves, whose first chunk's offset follows.
    const std::string bytes = detail::read_file(file).value();
    const auto word = [&](std::uint64_t place) {
      std::uint64_t value = 0;
      std::memcpy(&value, &bytes.at(segment->locator.offsets.index + (8 * place)), sizeof value);
      return value;
    };
    flip(file, word(12 + (3 * word(7))) + 9, 4);
    ++indexes;
  }
  ASSERT_GE(indexes, 3);
  expect_answers(reader, model);
}

TEST_P(ReaderModel, WholeRunViewsGiveEachVisibleRecordOnce) {
  using Place = std::pair<int, std::uint64_t>;
  std::vector<Place> expected;
  std::map<std::pair<std::string, Kind>, std::uint64_t> counts;
  for (const auto& [key, history] : model) {
    for (const auto& [step, records] : history) {
      for (const Stored& record : records) {
        expected.emplace_back(record.attempt, record.seq);
        ++counts[{key.first, record.kind}];
      }
    }
  }
  std::ranges::sort(expected);

  std::vector<Place> followed;
  Follower follower = reader.follow("*", {}, true);
  while (const auto record = follower.next()) followed.emplace_back(record->attempt, record->seq);
  EXPECT_TRUE(followed == expected);

  std::vector<Place> scanned;
  detail::scan(reader, "*", {}, [&](const auto& r) { scanned.emplace_back(r.attempt, r.seq); });
  std::ranges::sort(scanned);
  EXPECT_TRUE(scanned == expected);

  decltype(counts) summarised;
  for (const auto& summary : detail::summarise(reader, "*", {})) {
    summarised[{summary.name, summary.kind}] = summary.records;
  }
  EXPECT_EQ(summarised, counts);

  const detail::Verification verification = detail::verify(reader);
  EXPECT_TRUE(verification.damage.empty());
  EXPECT_EQ(verification.records, 13500U);
  EXPECT_EQ(reader.status().stored, 13500U);
}

INSTANTIATE_TEST_SUITE_P(Seeds, ReaderModel, ::testing::Values(1U, 2U));

}  // namespace
}  // namespace tensortap::testing
