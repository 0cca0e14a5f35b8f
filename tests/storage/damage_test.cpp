#include <gtest/gtest.h>

#include "support/flip_bits.h"
#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/survey.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::testing {
namespace {
namespace fs = std::filesystem;
using detail::Series;

constexpr std::array<const char*, 2> names{"alpha", "beta"};

/// A first attempt of other values lies under the one that is damaged, so that an answer from an
/// older record shows as a wrong one.
class Damage : public ::testing::Test {
 protected:
  void fill(int step_count, int steps_per_segment, bool sealed = true) {
    steps = step_count;
    for (const int offset : {1000, 0}) {
      StoredAttempt attempt(run.path());
      for (int step = 0; step < steps; ++step) {
        if (step > 0 && step % steps_per_segment == 0) attempt.writer().seal();
        for (const char* name : names) {
          attempt.tensor(name, step, ramp(2, step + offset + name[0]));
          attempt.stats(name, step, ramp(2, step + offset + name[0]));
        }
      }
      attempt.commit();
      if (sealed) attempt.finish();
      folder = attempt.folder();
    }
  }

  /// How many records raise. Any other must be right.
  [[nodiscard]] int unreadable(Kind kind) const {
    const Reader reader(run.path());
    int count = 0;
    for (int step = 0; step < steps; ++step) {
      for (const char* name : names) {
        const auto values = ramp(2, step + name[0]);
        try {
          if (kind == Kind::stats) {
            EXPECT_EQ(reader.stats(name, step).value().max, values[1]);
          } else {
            const Record record = reader.load(name, step).value();
            EXPECT_TRUE(std::ranges::equal(record.values<float>(), values));
          }
        } catch (const DamageError&) {
          ++count;
        }
      }
    }
    return count;
  }

  [[nodiscard]] detail::LedgerEntry entry(Series series, std::size_t place = 0) const {
    return detail::read_ledger(folder).of(series).at(place);
  }
  [[nodiscard]] fs::path file(Series series, std::size_t place = 0) const {
    return folder / detail::segment_file_name(entry(series, place).locator);
  }
  [[nodiscard]] std::string report() const {
    std::string text;
    for (const auto& damage : detail::verify(Reader(run.path())).damage) {
      text += damage.file.filename().string() + ": " + damage.what + "\n";
    }
    return text;
  }

  TempFolder run;
  fs::path folder;
  int steps = 0;
};

TEST_F(Damage, AFlipInAnyByteOfAPlainRowOrPayloadCostsThatRecordAlone) {
  fill(2, 100, false);
  for (const Series series : {Series::tensors, Series::stats}) {
    const detail::Offsets at = entry(series).locator.offsets;
    std::vector<std::uint64_t> offsets;
    offsets.reserve(sizeof(detail::Row));
    for (std::size_t i = 0; i < row_size(series); ++i) {
      offsets.push_back(at.index + row_size(series) + i);
    }
    for (std::size_t i = 8; at.heap != 0 && i < 16; ++i) offsets.push_back(at.heap + i);
    for (const std::uint64_t offset : offsets) {
      flip(file(series), offset, 1U << (offset % 8));
      EXPECT_EQ(unreadable(kind_of(series)), 1) << offset;
      EXPECT_NE(report().find("beta at step 0"), std::string::npos) << offset;
      flip(file(series), offset, 1U << (offset % 8));
    }
  }
  EXPECT_EQ(report(), "");
}

TEST_F(Damage, AFlipInATextCostsTheRecordsThatUseIt) {
  fill(2, 100);
  const detail::LedgerEntry tensors = entry(Series::tensors);
  const detail::Offsets at = tensors.locator.offsets;
  for (const auto& [first, size] :
       {std::pair(at.texts, tensors.commit.used.texts * sizeof(detail::TextRow)),
        std::pair(at.text_bytes, tensors.commit.used.text_bytes)}) {
    for (std::uint64_t offset = first; offset < first + size; ++offset) {
      flip(file(Series::tensors), offset, 0x21);
      EXPECT_GE(unreadable(Kind::tensor), 2) << offset;
      EXPECT_NE(report(), "") << offset;
      flip(file(Series::tensors), offset, 0x21);
    }
  }
  flip(file(Series::tensors), at.text_bytes, 1);  // in "alpha"
  EXPECT_EQ(unreadable(Kind::tensor), 2);
}

TEST_F(Damage, ADamagedHeaderCommitRecordZoneOrLedgerCostsNothing) {
  fill(130, 1000, false);
  const fs::path stats = file(Series::stats);
  const detail::Offsets at = entry(Series::stats).locator.offsets;
  for (const std::uint64_t offset : {std::uint64_t{30}, std::uint64_t{520}, at.commits,
                                     at.commits + sizeof(detail::Commit), at.zones + 8}) {
    flip(stats, offset, 0x7F);
    EXPECT_EQ(unreadable(Kind::stats), 0) << offset;
    flip(stats, offset, 0x7F);
  }
  flip(folder / "ledger", 200, 1);
  EXPECT_EQ(unreadable(Kind::tensor), 0);
  EXPECT_NE(report().find("ledger"), std::string::npos);
}

TEST_F(Damage, TruncationCostsWhatWasCutOff) {
  fill(10, 100);
  const fs::path tensors = file(Series::tensors);
  fs::resize_file(tensors, fs::file_size(tensors) - 9);
  EXPECT_EQ(unreadable(Kind::tensor), 2);
  EXPECT_NE(report().find("truncated"), std::string::npos);

  for (const std::uintmax_t size : {8000U, 4200U, 100U, 0U}) {
    fs::resize_file(tensors, size);
    EXPECT_EQ(unreadable(Kind::tensor), 20) << size;
  }
}

TEST_F(Damage, TruncationOfPlainStatisticsCostsWhatWasCutOff) {
  fill(10, 100, false);
  const std::uint64_t end = entry(Series::stats).locator.offsets.index + (20 * sizeof(detail::Row));
  fs::resize_file(file(Series::stats), end - 300);
  EXPECT_EQ(unreadable(Kind::stats), 4);  // three rows, and one that they may have had a call of
  EXPECT_THROW((void)Reader(run.path()).series("alpha", "max"), DamageError);
  EXPECT_EQ(Reader(run.path()).series("alpha", "max", {.stop = 8}).steps.size(), 8U);
}

TEST_F(Damage, AMissingSegmentIsNoticedEvenIfItIsTheLast) {
  fill(9, 3);
  for (const std::size_t place : {1U, 2U}) {
    fs::remove(file(Series::tensors, place));
    EXPECT_EQ(unreadable(Kind::tensor), 6 * static_cast<int>(place));
  }
  EXPECT_EQ(report(),
            "tensors-000001.h5: records at steps 3 to 5: the segment is missing\n"
            "tensors-000002.h5: records at steps 6 to 8: the segment is missing\n");
  EXPECT_EQ(unreadable(Kind::stats), 0);
  EXPECT_EQ(Reader(run.path()).series("beta", "max").steps.size(), 9U);
}

TEST_F(Damage, AMissingUnsealedSegmentIsNoticed) {
  fill(9, 3, false);
  fs::remove(file(Series::tensors, 2));
  EXPECT_EQ(unreadable(Kind::tensor), 6);
}

TEST_F(Damage, WithoutTheLedgerAHoleBetweenSegmentsIsStillNoticed) {
  fill(15, 3);
  fs::remove(file(Series::tensors, 2));
  fs::remove(folder / "ledger");
  EXPECT_EQ(unreadable(Kind::tensor), 10);  // and the steps on either side, which may have had more
}

TEST_F(Damage, AFollowerRaisesAndGoesOn) {
  fill(9, 3);
  fs::remove(file(Series::tensors, 1));
  flip(file(Series::tensors), entry(Series::tensors).locator.offsets.heap, 1);
  flip(file(Series::tensors, 2), entry(Series::tensors, 2).locator.offsets.index + 8, 1);
  Follower follower = Reader(run.path()).follow("*", {.attempt = 1}, true);
  int records = 0;
  int errors = 0;
  while (!follower.ended() && errors < 100) {
    try {
      records += follower.next() ? 1 : 0;
    } catch (const DamageError&) {
      ++errors;
    }
  }
  EXPECT_EQ(errors, 3);
  EXPECT_EQ(records, 36 - 6 - 2);
}

TEST_F(Damage, AtALiveTailAMismatchIsNotVisibleYet) {
  StoredAttempt attempt(run.path());
  folder = attempt.folder();
  const Reader reader(run.path());
  Follower follower = reader.follow();
  attempt.tensor("x", 0, {1, 2});
  attempt.commit();
  const std::uint64_t offset = entry(Series::tensors).locator.offsets.index;
  flip(file(Series::tensors), offset, 1);
  EXPECT_FALSE(reader.load("x", 0));
  EXPECT_FALSE(follower.next(std::chrono::seconds(0)));
  flip(file(Series::tensors), offset, 1);
  EXPECT_TRUE(follower.next(std::chrono::seconds(0)));
  flip(file(Series::tensors), offset, 1);
  attempt.crash();
  EXPECT_THROW((void)reader.load("x", 0), DamageError);
}

}  // namespace
}  // namespace tensortap::testing
