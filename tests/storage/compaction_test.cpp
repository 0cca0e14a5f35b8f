#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <tuple>

#include "support/flip_bits.h"
#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/survey.h"
#include "tensortap/storage/segment.h"

namespace tensortap::testing {
namespace {
namespace fs = std::filesystem;
using detail::Series;

// Segments of 2,048 rows, blocks of 4,096, and compact segments of about 16,384.
constexpr detail::StoreOptions small_blocks{.memory_limit = 1U << 20U, .min_free = 0};

/// All that a row says.
struct Seen {
  std::string name, mode, attributes;
  std::vector<std::int64_t> shape;
  std::int64_t step, ns_since_epoch;
  std::uint64_t seq, start;
  std::uint32_t call;
  Kind kind;
  DType dtype;
  bool replaces;
  std::vector<std::byte> bytes;

  bool operator==(const Seen&) const = default;
};

Seen seen_of(const detail::Piece& p) {
  return {std::string(p.name.text),
          std::string(p.mode.text),
          std::string(p.attributes.text),
          {p.shape.begin(), p.shape.end()},
          p.step,
          p.ns_since_epoch,
          p.seq,
          p.offset,
          p.call,
          p.kind,
          p.dtype,
          p.replaces,
          {p.bytes.begin(), p.bytes.end()}};
}

Seen seen_of(const detail::Segment& segment, const detail::Row& row) {
  const bool is_stats = segment.series() == Series::stats;
  std::vector<std::byte> bytes(is_stats ? sizeof(Stats) : row.slice().length);
  if (is_stats) std::ranges::copy(std::as_bytes(std::span(row.body)), bytes.begin());
  EXPECT_TRUE(is_stats || segment.read_slice(row, bytes));
  const auto text = [&](std::uint32_t id) { return std::string(segment.texts().text(id).value()); };
  return {text(row.name),
          text(row.mode),
          text(row.attributes),
          *segment.texts().shape(row.shape),
          row.step,
          row.ns_since_epoch,
          row.seq,
          is_stats ? 0 : row.slice().start,
          row.call,
          kind_of(segment.series(), row),
          row.dtype,
          row.has(detail::Row::replaces),
          bytes};
}

class Compaction : public ::testing::Test {
 protected:
  [[nodiscard]] std::vector<detail::LedgerEntry> entries(Series series = Series::stats) const {
    return detail::read_ledger(attempt.folder()).of(series);
  }
  [[nodiscard]] fs::path file(const detail::LedgerEntry& entry) const {
    return attempt.folder() / detail::segment_file_name(entry.locator);
  }
  /// In batches of `most` rows.
  [[nodiscard]] std::vector<Seen> scan(Series series, const detail::Selection& selection,
                                       std::uint64_t most = UINT64_MAX) const {
    std::vector<Seen> rows;
    for (const detail::LedgerEntry& entry : entries(series)) {
      const auto segment = detail::Segment::open(attempt.folder(), entry);
      const auto keep = [&](const auto& row, auto) { rows.push_back(seen_of(*segment, row)); };
      for (std::uint64_t row = 0; row < entry.commit.used.rows;) {
        row = segment->scan(
            selection, keep, [](const auto& fault) { fault.raise(); }, row, UINT64_MAX, most);
      }
    }
    return rows;
  }

  detail::Piece random_piece(Series series, std::int64_t step) {
    static constexpr std::array dtypes{DType::float32, DType::float64, DType::int64, DType::int32,
                                       DType::bfloat16};
    const DType dtype = dtypes.at(below(5));
    std::size_t size = series == Series::stats ? sizeof(Stats) : element_size(dtype);
    if (series == Series::summaries) size = below(100) == 0 ? 5000 : below(400);
    std::vector<std::byte> bytes(size);
    const std::size_t noisy = below(2) == 0 ? size : std::min<std::size_t>(size, 2);
    std::generate_n(bytes.begin(), noisy, [&] { return static_cast<std::byte>(random()); });
    const std::string name = std::string(below(3), 'n') + std::to_string(below(20));
    detail::Piece piece = attempt.piece(name, step, bytes, std::vector<std::int64_t>(below(3), 1),
                                        {.mode = below(5) == 0 ? "validate" : "train",
                                         .call = static_cast<std::uint32_t>(below(3)),
                                         .replaces = below(9) == 0,
                                         .attributes = below(9) == 0 ? R"({"a":1})" : ""});
    piece.series = series;
    piece.dtype = dtype;
    piece.kind = series == Series::summaries ? static_cast<Kind>(200 + below(2)) : kind_of(series);
    piece.ns_since_epoch = static_cast<std::int64_t>(random());
    return piece;
  }
  std::size_t below(std::size_t limit) { return random() % limit; }

  TempFolder run;
  StoredAttempt attempt{run.path(), 0, small_blocks};
  std::mt19937_64 random{1};
};

TEST_F(Compaction, AnySelectionGivesTheRowsThatWereStoredInTheirOrder) {
  for (const auto& [series, count] :
       {std::pair(Series::stats, 17'000), {Series::values, 1500}, {Series::summaries, 1500}}) {
    std::vector<Seen> stored;
    for (int i = 0; i < count; ++i) {
      const detail::Piece whole = random_piece(series, (i / 100) - std::ssize(stored) % 3);
      for (std::size_t at = 0; at == 0 || at < whole.total_size; at += 4096) {
        const auto piece =
            StoredAttempt::fragment(whole, at, std::min<std::size_t>(4096, whole.total_size - at));
        attempt.append(piece);
        stored.push_back(seen_of(piece));
      }
    }
    attempt.writer().seal();
    for (const auto& entry : entries(series))
      ASSERT_TRUE(entry.commit.has(detail::Commit::compact));

    const auto expect = [&](const detail::Selection& selection, std::uint64_t most, auto wanted) {
      std::vector<Seen> expected;
      std::ranges::copy_if(stored, std::back_inserter(expected), wanted);
      EXPECT_FALSE(expected.empty());
      EXPECT_TRUE(scan(series, selection, most) == expected) << series_name(series) << most;
    };
    expect({}, 3000, [](const Seen&) { return true; });
    expect({.name = "n7"}, 2, [](const Seen& row) { return row.name == "n7"; });
    expect({.pattern = "nn1*", .mode = "validate", .call = 1}, 50, [](const Seen& row) {
      return row.name.starts_with("nn1") && row.mode == "validate" && row.call == 1;
    });
    expect({.steps = {4, 5}, .kind = stored[500].kind}, UINT64_MAX, [&](const Seen& row) {
      return row.step >= 4 && row.step <= 5 && row.kind == stored[500].kind;
    });
    EXPECT_TRUE(scan(series, {.name = "n"}).empty());
  }
  EXPECT_GT(entries().front().commit.used.rows, 3U * 4096) << "several blocks were joined";
}

TEST_F(Compaction, AFollowerGoesOnAtItsRowEvenIfSeqsAreOutOfOrder) {
  Follower follower = Reader(run.path()).follow("x");
  std::vector<std::uint64_t> stored;
  std::vector<std::uint64_t> followed;
  const auto follow = [&] {
    while (const auto record = follower.next(std::chrono::seconds(0))) {
      followed.push_back(record->seq);
    }
  };
  for (int step = 0; step < 6; ++step) {
    const std::uint64_t earlier_seq = attempt.stats_piece("x", step, {1}).seq;
    const detail::Piece quick = attempt.stats_piece("x", step, {2});
    attempt.append(quick);
    attempt.stats("other", step, {3});
    attempt.commit();
    follow();
    detail::Piece overtaken = attempt.stats_piece("x", step, {1});
    overtaken.seq = earlier_seq;
    attempt.append(overtaken);
    stored.insert(stored.end(), {quick.seq, overtaken.seq});
    attempt.writer().seal();
    if (step % 3 == 0) follow();
  }
  attempt.finish();
  follow();
  EXPECT_EQ(followed, stored);
  EXPECT_EQ(entries().size(), 1U);
}

TEST_F(Compaction, NoFlipGivesAWrongAnswerAndVerifyNamesTheCurves) {
  for (int step = 0; step < 2000; ++step)
    attempt.stats(step % 2 == 0 ? "a" : "b", step, {0.5F * static_cast<float>(step)});
  attempt.finish();
  const Reader reader(run.path());
  const fs::path segment = file(entries().at(0));
  int named = 0;
  for (std::uint64_t offset = 0; offset < fs::file_size(segment); offset += 149) {
    flip(segment, offset, 0x10);
    const auto damage = detail::verify(reader).damage;
    named += std::ranges::any_of(
        damage, [](const auto& d) { return d.what.starts_with("b at steps 1 to 1999"); });
    try {
      const Curve curve = reader.series("b", "max");
      ASSERT_EQ(curve.steps.size(), 1000U) << offset;
      ASSERT_EQ(curve.values[700], 700.5) << offset;
    } catch (const DamageError&) {
      EXPECT_FALSE(damage.empty()) << offset;
    }
    flip(segment, offset, 0x10);
  }
  EXPECT_GT(named, 10);
}

TEST_F(Compaction, ADamagedSegmentStaysAsItIsAndTheNextAreCompacted) {
  for (int step = 0; step < 3; ++step) attempt.stats("x", step, {1});
  attempt.commit();
  flip(file(entries()[0]), entries()[0].locator.offsets.index + sizeof(detail::Row) - 1, 1);
  attempt.writer().seal();
  attempt.stats("x", 3, {1});
  attempt.finish();
  EXPECT_FALSE(entries().at(0).commit.has(detail::Commit::compact));
  EXPECT_TRUE(entries().at(1).commit.has(detail::Commit::compact));
  EXPECT_THROW((void)Reader(run.path()).stats("x", 0), DamageError);
  EXPECT_EQ(Reader(run.path()).series("x", "max", {.start = 1}).steps.size(), 3U);
}

TEST_F(Compaction, ItShowsSignsOfLifeWhileCloseWaits) {
  for (int step = 0; step < 1000; ++step) attempt.stats("x", step, {1});
  attempt.commit();
  int beats = 0;
  detail::AttemptWriter(attempt.folder(), small_blocks, [&] { ++beats; }).seal();
  EXPECT_GT(beats, 1);
}

TEST(CompactionInTheBackground, ALiveReaderGetsEachRecordOnce) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0,
                        {.memory_limit = 1U << 19U, .min_free = 0, .background = true});
  const Reader reader(run.path());
  Follower follower = reader.follow("a");
  std::int64_t followed = 0;
  const auto compacted = [&] {
    return detail::read_ledger(attempt.folder()).of(Series::stats)[0].commit.used.rows;
  };
  for (std::int64_t step = 0; step == 0 || compacted() < 6000;) {
    for (const std::int64_t end = step + 170; step < end; ++step) {
      for (const char* name : {"a", "b", "c"})
        attempt.stats(name, step, {static_cast<float>(step)});
    }
    attempt.writer().tend();
    const Curve curve = reader.series("b", "max");
    ASSERT_EQ(std::ssize(curve.steps), step);
    ASSERT_TRUE(std::ranges::equal(curve.steps, curve.values));
    while (const auto record = follower.next(std::chrono::seconds(0))) {
      ASSERT_EQ(record->step, followed++);
    }
    ASSERT_EQ(followed, step);
  }
}

}  // namespace
}  // namespace tensortap::testing
