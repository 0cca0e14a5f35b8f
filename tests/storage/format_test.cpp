// libhdf5 alone must be able to read a segment, as docs/internals/format.md describes it.
#include <gtest/gtest.h>
#include <hdf5.h>

#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/reader.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::testing {
namespace {
namespace fs = std::filesystem;

/// A whole dataset, or one field of it.
template <typename T>
std::vector<T> read_dataset(const fs::path& path, const char* name, hid_t type,
                            const char* field = nullptr) {
  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  const hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
  const hid_t space = H5Dget_space(dataset);
  const hid_t row = H5Tcreate(H5T_COMPOUND, sizeof(T));
  if (field != nullptr) H5Tinsert(row, field, 0, type);
  std::vector<T> values(std::max<hssize_t>(H5Sget_simple_extent_npoints(space), 0));
  EXPECT_GE(
      H5Dread(dataset, field != nullptr ? row : type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()),
      0);
  for (const hid_t id : {row, space, dataset, file}) H5Idec_ref(id);
  return values;
}

double field(const fs::path& path, const char* dataset, const char* name, std::size_t row) {
  return read_dataset<double>(path, dataset, H5T_NATIVE_DOUBLE, name).at(row);
}

TEST(Format, PlainHdf5ReadsALiveAndASealedSegment) {
  const TempFolder run;
  StoredAttempt attempt(run.path());
  for (int step = 40; step < 43; ++step) {
    attempt.tensor("x", step, ramp(3, step), {.call = 7});
    attempt.stats("x", step, {0, 2, 4, 6});
    attempt.tensor("loss", step, {0.25});
  }
  attempt.commit();
  for (const bool sealed : {false, true}) {
    if (sealed) attempt.finish();
    const std::string number = sealed ? "-000001.h5" : "-000000.h5";
    const char* rows = sealed ? "records" : "index";
    const fs::path stats = attempt.folder() / ("stats" + number);
    EXPECT_EQ(field(stats, "commits", "rows", 1), 3);
    EXPECT_EQ(field(stats, "commits", "last_step", 0), 42);
    EXPECT_EQ(field(stats, "commits", "flags", 0), sealed ? 17 : 0);
    for (const auto& [name, value] :
         {std::pair("step", 42), {"count", 4}, {"zero", 1}, {"max", 6}, {"mean", 3}}) {
      EXPECT_EQ(field(stats, rows, name, 2), value) << name;
    }
    EXPECT_EQ(field(attempt.folder() / ("values" + number), rows, "value", 2), 0.25);

    const fs::path tensors = attempt.folder() / "tensors-000000.h5";
    EXPECT_EQ(field(tensors, "index", "call", 1), 7);
    EXPECT_EQ(field(tensors, "index", "dtype", 1), 12);
    const auto heap = read_dataset<char>(tensors, "heap", H5T_NATIVE_UINT8);
    const auto offset = static_cast<std::size_t>(field(tensors, "index", "offset", 1));
    std::vector<float> values(3);
    std::memcpy(values.data(), &heap.at(offset), 12);
    EXPECT_EQ(values, ramp(3, 41));
    EXPECT_EQ(heap.size() == 36, sealed);
    EXPECT_STREQ(read_dataset<char>(tensors, "text_bytes", H5T_NATIVE_UINT8).data(), "xtrain[3]");
    EXPECT_LT(fs::file_size(tensors), sealed ? 32'000U : 8'000'000U);
  }
}

TEST(Format, PlainHdf5ReadsACompactSegmentThatHasEveryTable) {
  const TempFolder run;
  StoredAttempt attempt(run.path());
  for (int step = 0; step < 600; ++step) attempt.tensor("loss", step, {static_cast<float>(step)});
  detail::Piece mask = attempt.tensor_piece("mask", 0, ramp(3, 0));
  mask.series = detail::Series::values;
  attempt.append(mask);
  attempt.finish();
  const auto entries = detail::read_ledger(attempt.folder()).of(detail::Series::values);
  ASSERT_EQ(entries.size(), 1U);
  const fs::path path = attempt.folder() / detail::segment_file_name(entries[0].locator);
  EXPECT_EQ(field(path, "records", "value", 599), 599);
  EXPECT_EQ(field(path, "curves", "first", 1), 600);
  EXPECT_EQ(field(path, "extremes", "high", 0), 511);
  EXPECT_EQ(read_dataset<char>(path, "heap", H5T_NATIVE_UINT8).size(), 12U);
}

TEST(Format, TheMemoryLimitBoundsWhatCompactionHoldsAtOnce) {
  const TempFolder run;
  StoredAttempt attempt(run.path(), 0, {.memory_limit = 1 << 20, .min_free = 0});
  for (int step = 0; step < 5000; ++step) attempt.stats("x", step, {1});
  attempt.finish();
  EXPECT_EQ(detail::read_ledger(attempt.folder()).of(detail::Series::stats).size(), 3U);
}

TEST(Format, AWriterTakesUpSegmentsThatAStaleOrMissingLedgerLacks) {
  for (const bool missing : {false, true}) {
    const TempFolder run;
    StoredAttempt attempt(run.path());
    const fs::path ledger = attempt.folder() / "ledger";
    attempt.tensor("x", 0, {1});
    const std::string stale = detail::read_file(ledger).value();
    attempt.writer().seal();
    attempt.tensor("x", 1, {1});
    attempt.commit();
    detail::replace_file(ledger, stale);
    if (missing) fs::remove(ledger);
    attempt.restart();
    attempt.tensor("x", 2, {1});
    attempt.finish();
    EXPECT_EQ(Reader(run.path()).steps("x"), (std::vector<std::int64_t>{0, 1, 2}));
    EXPECT_EQ(attempt.writer().stored(), 3U);
  }
}

}  // namespace
}  // namespace tensortap::testing
