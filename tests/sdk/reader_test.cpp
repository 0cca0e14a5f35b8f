#include "tensortap/reader.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>

#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/sdk/scan.h"
#include "tensortap/sdk/survey.h"

namespace tensortap::testing {
namespace {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;
using Steps = std::vector<std::int64_t>;
using Values = std::vector<double>;

Floats floats(const std::optional<Record>& record) {
  const auto values = record.value().values<float>();
  return {values.begin(), values.end()};
}

class ReaderTest : public ::testing::Test {
 protected:
  TempFolder folder;
  StoredAttempt attempt{folder.path()};
  Reader reader{folder.path()};
};

TEST_F(ReaderTest, ARecordComesBackWithAllItsFields) {
  const std::vector<std::int16_t> values{1, -2, 3, -4, 5, -6};
  detail::Piece piece =
      attempt.piece("act/x", -7, std::as_bytes(std::span(values)), {2, 3}, {"validate", 4});
  piece.dtype = DType::int16;
  piece.seq = 99;
  piece.ns_since_epoch = 123456789;
  attempt.append(piece);
  attempt.commit();

  const Record record = reader.load("act/x", -7).value();
  EXPECT_EQ(std::tie(record.name, record.mode, record.step, record.call, record.seq),
            std::make_tuple("act/x", "validate", -7, 4U, 99U));
  EXPECT_EQ(record.ns_since_epoch, 123456789);
  EXPECT_EQ(record.shape, (Steps{2, 3}));
  EXPECT_TRUE(std::ranges::equal(record.values<std::int16_t>(), values));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(record.bytes.data()) % 64, 0U);
  EXPECT_THROW((void)record.values<float>(), Error);
}

TEST_F(ReaderTest, OneReaderSeesEachCommitAndNothingBeforeIt) {
  attempt.tensor("a", 0, ramp(100'000, 0));
  EXPECT_EQ(reader.names(), Names{});
  attempt.commit();
  EXPECT_EQ(reader.names(), Names{"a"});
  StoredAttempt other(folder.path(), 3);
  other.stats("b", 1, {1}, {.mode = "test"});
  other.commit();
  EXPECT_EQ(reader.names(), (Names{"a", "b"}));
  EXPECT_EQ(reader.names("*", {.kind = Kind::stats}), Names{"b"});
  EXPECT_EQ(reader.names("[a]"), Names{"a"});
  EXPECT_EQ(reader.modes(), (Names{"test", "train"}));
  EXPECT_EQ(reader.ranks(), (std::vector{0, 3}));
}

TEST_F(ReaderTest, NamesAreOnlyText) {
  Names names{"../../up", "a b/ü\x1b[31m\n",     std::string("nul\0x", 5), "*", "train",
              "[2]",      std::string(4096, 'n')};
  for (const auto& name : names) attempt.tensor(name, 0, {static_cast<float>(name.size()), 1});
  attempt.finish();
  std::ranges::sort(names);
  EXPECT_EQ(reader.names(), names);
  for (const auto& name : names) EXPECT_EQ(floats(reader.load(name, 0))[0], name.size());
  EXPECT_THROW(attempt.tensor(std::string(4097, 'n'), 0, {1}), BadValueError);
}

TEST_F(ReaderTest, AnEmptyTensorIsARecord) {
  attempt.append(attempt.piece("empty", 0, {}, {3, 0}));
  attempt.finish();
  EXPECT_EQ(reader.load("empty", 0).value().shape, (Steps{3, 0}));
  EXPECT_EQ(reader.stats("empty", 0).value().count, 0U);
}

TEST_F(ReaderTest, TheDefaultModeBelongsToTheNameAndNotToTheStep) {
  attempt.tensor("both", 0, {1});
  attempt.tensor("both", 1, {2}, {.mode = "eval"});
  attempt.tensor("other", 1, {3}, {.mode = "validate"});
  attempt.tensor("other", 1, {4}, {.mode = "test"});
  attempt.commit();
  EXPECT_FALSE(reader.load("both", 1));
  EXPECT_EQ(floats(reader.load("both", 1, {.mode = "eval"})), Floats{2});
  EXPECT_EQ(floats(reader.load("other", 1)), Floats{4});
  EXPECT_EQ(reader.steps("both"), Steps{0});
}

TEST_F(ReaderTest, TheDefaultRankIsTheLowestThatHasTheName) {
  StoredAttempt one(folder.path(), 1);
  StoredAttempt two(folder.path(), 2);
  one.stats("x", 0, {1, 2});
  two.tensor("x", 0, {3, 6});
  two.stats("x", 1, {5});
  one.commit();
  two.commit();
  EXPECT_EQ(reader.stats("x", 0).value().max, 2);
  EXPECT_FALSE(reader.stats("x", 1));
  EXPECT_EQ(reader.stats("x", 0, {.rank = all_ranks}).value().mean, 3);
  EXPECT_EQ(reader.series("x", "mean", {.rank = all_ranks}).values, (Values{3, 5}));
  EXPECT_THROW((void)reader.load("x", 0, {.rank = -2}), BadValueError);
}

TEST_F(ReaderTest, ACurveAfterARollbackShowsOneHistory) {
  for (int step = 0; step < 6; ++step) attempt.tensor("loss", step, {1});
  attempt.commit();
  attempt.crash();
  StoredAttempt resumed(folder.path());
  resumed.tensor("loss", 2, {2});
  resumed.tensor("loss", 3, {2});
  resumed.finish();
  EXPECT_EQ(reader.series("loss").values, (Values{1, 1, 2, 2}));
  EXPECT_EQ(reader.series("loss", "max", {.start = 4}).values, Values{});
  EXPECT_EQ(reader.series("loss", "", {.attempt = 0}).steps.size(), 6U);
  EXPECT_EQ(reader.load("loss", 2).value().attempt, 1);
  EXPECT_EQ(reader.load("loss", 5).value().attempt, 0);
  EXPECT_EQ(reader.load_all("loss", 2).at(0).attempt, 0);

  const Status status = reader.status();
  EXPECT_EQ(status.state, RunState::finished);
  EXPECT_EQ(status.attempted, 8U);
  EXPECT_EQ(status.ranks.at(0).stored, 8U);
  EXPECT_EQ(status.ranks.at(0).attempt, 1);
}

TEST_F(ReaderTest, AFragmentedTensorAppearsOnlyWhole) {
  const Floats a = ramp(3'000'000, 1);
  const Floats b = ramp(4096, 2);
  const detail::Piece first = attempt.tensor_piece("a", 0, a, {.encoding = detail::Encoding::zstd});
  const detail::Piece second = attempt.tensor_piece("b", 0, b);
  constexpr std::size_t cut = 4096 * 700;
  attempt.append(StoredAttempt::fragment(first, 0, cut));
  attempt.append(StoredAttempt::fragment(second, 0, 4096));
  attempt.writer().seal();
  EXPECT_EQ(reader.names(), Names{});
  EXPECT_FALSE(reader.load("a", 0));
  attempt.restart();
  attempt.append(StoredAttempt::fragment(first, cut, first.total_size - cut));
  attempt.finish();
  EXPECT_TRUE(floats(reader.load("a", 0)) == a);
  EXPECT_FALSE(reader.load("b", 0));
  EXPECT_EQ(reader.status().stored, 1U);
}

TEST_F(ReaderTest, ALossyRecordSaysSo) {
  attempt.tensor("x", 0, Floats(1024, 1.001F), {.encoding = detail::Encoding::bf16});
  attempt.commit();
  EXPECT_TRUE(reader.load("x", 0).value().lossy);
  EXPECT_EQ(floats(reader.load("x", 0)), Floats(1024, 1));
}

TEST_F(ReaderTest, ASparseTensorCountsItsZeros) {
  struct {
    std::array<std::int64_t, 4> head{1, 2, 0, 3};
    std::array<float, 4> values{1, 2, 3, 4};
  } bytes;
  for (const std::int64_t rows : {5, 3}) {
    detail::Piece piece = attempt.piece("s", rows, std::as_bytes(std::span(&bytes, 1)), {rows, 2},
                                        {.encoding = detail::Encoding::bf16});
    piece.layout = detail::Layout::sparse_coo;
    attempt.append(piece);
  }
  attempt.finish();
  const Record record = reader.load("s", 5).value();
  EXPECT_EQ(record.sparse.value().indices, (Steps{0, 3}));
  EXPECT_EQ(floats(record), (Floats{1, 2, 3, 4}));
  EXPECT_THROW((void)record.view(), Error);
  EXPECT_EQ(reader.stats("s", 5).value().zero, 6U);
  EXPECT_DOUBLE_EQ(reader.stats("s", 5).value().mean, 1);
  EXPECT_EQ(reader.histogram("s", 5).value().counts.at(0), 6U);
  EXPECT_THROW((void)reader.load("s", 3), DamageError);  // an index beyond the shape
}

TEST_F(ReaderTest, StoredHistogramsMergeToThatOfTheWholeTensor) {
  const Floats values = ramp(1000, -20);
  attempt.tensor("whole", 0, values);
  for (std::uint32_t call = 0; call < 2; ++call) {
    detail::BinCounts bins;
    const std::int64_t half = 500;
    bins.add({.data = &values[call * half], .shape = {&half, 1}});
    std::vector<std::byte> payload;
    bins.encode(payload);
    detail::Piece piece = attempt.piece("parts", 0, payload, {half}, {.call = call});
    piece.kind = Kind::histogram;
    piece.series = detail::Series::histograms;
    attempt.append(piece);
  }
  attempt.commit();
  EXPECT_EQ(reader.histogram("parts", 0).value().counts, reader.histogram("whole", 0)->counts);
  EXPECT_FALSE(reader.stats("parts", 0));
}

TEST_F(ReaderTest, NumbersOfEveryKindMakeACurve) {
  const std::int64_t big = std::int64_t{1} << 40U;
  detail::Piece piece = attempt.piece("n", 0, std::as_bytes(std::span(&big, 1)), {});
  piece.dtype = DType::int64;
  piece.series = detail::Series::values;
  attempt.append(piece);
  attempt.tensor("n", 1, {-INFINITY});
  attempt.stats("n", 2, {-7});
  attempt.commit();
  EXPECT_EQ(reader.series("n").values, (Values{0x1p40, -INFINITY, -7}));
  EXPECT_EQ(reader.series("n", "neginf").values, (Values{0, 1, 0}));
  EXPECT_THROW((void)reader.series("absent", "median"), BadValueError);
}

TEST_F(ReaderTest, VectorsMakeACurveThatIsPaddedWithNan) {
  attempt.tensor("load", 0, {5});
  attempt.tensor("load", 1, {1, 2, 3});
  attempt.tensor("load", 1, {3, 4}, {.call = 1});
  attempt.commit();
  Curve curve = reader.series("load");
  EXPECT_EQ(curve.shape, Steps{3});
  std::ranges::replace_if(curve.values, [](double value) { return std::isnan(value); }, -1);
  EXPECT_EQ(curve.values, (Values{5, -1, -1, 2, 3, 3}));
}

TEST_F(ReaderTest, AnAttemptThatDoesNotTrainReplacesOnlyItsOwnSteps) {
  for (int step = 0; step < 4; ++step) attempt.tensor("error", step, {1}, {.mode = "validate"});
  attempt.finish();
  StoredAttempt later(folder.path());
  later.tensor("error", 1, {2}, {.mode = "validate"});
  later.commit();
  EXPECT_EQ(reader.series("error").values, (Values{1, 2, 1, 1}));
  later.stats("act/x", 2, {0});
  later.commit();
  EXPECT_EQ(reader.series("error").values, (Values{1, 2}));
}

TEST_F(ReaderTest, AScanGivesAttributesAndLoadsOnRequest) {
  attempt.tensor("a", 0, {1, 2});
  attempt.tensor("a", 1, {3, 4}, {.attributes = R"({"shard":1})"});
  attempt.tensor("b", 1, {5, 6});
  attempt.commit();
  Names attributes;
  detail::scan(reader, "a*", {.start = 1}, [&](const detail::ScannedRecord& record) {
    attributes.emplace_back(record.attributes);
    EXPECT_EQ(floats(record.load()), (Floats{3, 4}));
  });
  EXPECT_EQ(attributes, Names{R"({"shard":1})"});
}

TEST_F(ReaderTest, ItOpensAMovedCopyAndAnEventFile) {
  attempt.tensor("x", 0, {1});
  attempt.finish();
  const TempFolder elsewhere;
  std::filesystem::copy(folder.path(), elsewhere / "copy",
                        std::filesystem::copy_options::recursive);
  std::ofstream(elsewhere / "copy/events.out.tfevents.1.host") << "x";
  EXPECT_EQ(floats(Reader(elsewhere / "copy/events.out.tfevents.1.host").load("x", 0)), Floats{1});
  EXPECT_THROW(Reader{elsewhere.path()}, NoRunError);
  EXPECT_THROW(Reader{elsewhere / "absent"}, NoRunError);
}

}  // namespace
}  // namespace tensortap::testing
