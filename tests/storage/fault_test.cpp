// Fails the Nth change to a file, or the Nth allocation, for every N. This program's own pwritev,
// rename, operator new and so on take the place of the system's.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <new>
#include <set>

#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/survey.h"
#include "tensortap/storage/ledger.h"

namespace {

enum class Failure : std::uint8_t {
  none,
  one_change,
  every_later_change,  // as after a kill: not even cleaning up works
  one_allocation,
};

struct Plan {
  Failure failure = Failure::none;
  std::int64_t countdown = 0;
};
thread_local Plan plan;
thread_local bool replaying = false;
thread_local int syncs = 0;
thread_local int sync_error = 0;
thread_local std::function<bool()> read_is_stale;

bool change_fails() {
  if (plan.failure != Failure::one_change && plan.failure != Failure::every_later_change) {
    return false;
  }
  const std::int64_t left = plan.countdown--;
  if (left > 0 || (left < 0 && plan.failure == Failure::one_change)) return false;
  errno = ENOSPC;
  return true;
}

}  // namespace

extern "C" {

ssize_t pwritev(int fd, const iovec* parts, int count, off_t offset) {
  if (!change_fails()) return ::syscall(SYS_pwritev, fd, parts, count, offset, 0);
  // Half of it lands first, unless it lies within the first page, which is written at once.
  const std::size_t half = parts[0].iov_len / 2;
  if (plan.countdown == -1 && offset >= 4096) {
    ::syscall(SYS_pwrite64, fd, parts[0].iov_base, half, offset);
  }
  errno = ENOSPC;
  return -1;
}
int rename(const char* from, const char* to) noexcept {
  if (change_fails()) return -1;
  // Replacing a file makes ext4 wait for the disk, and no reader races a replay.
  if (replaying) ::unlinkat(AT_FDCWD, to, 0);
  return ::renameat(AT_FDCWD, from, AT_FDCWD, to);
}
int unlink(const char* path) noexcept {
  return change_fails() ? -1 : ::unlinkat(AT_FDCWD, path, 0);
}
int ftruncate(int fd, off_t size) noexcept {
  return change_fails() ? -1 : static_cast<int>(::syscall(SYS_ftruncate, fd, size));
}
int fdatasync(int /*fd*/) {
  ++syncs;
  errno = sync_error;
  return sync_error != 0 || change_fails() ? -1 : 0;
}
ssize_t pread(int fd, void* bytes, std::size_t size, off_t offset) {
  auto is_stale = std::exchange(read_is_stale, nullptr);
  const bool stale = is_stale && is_stale();
  read_is_stale = std::move(is_stale);
  if (!stale) return ::syscall(SYS_pread64, fd, bytes, size, offset);
  errno = ESTALE;
  return -1;
}

}  // extern "C"

void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  if (plan.failure == Failure::one_allocation && plan.countdown-- == 0) return nullptr;
  return std::malloc(std::max<std::size_t>(size, 1));
}
void* operator new(std::size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace tensortap::testing {
namespace {
namespace fs = std::filesystem;

using Pieces = std::vector<detail::Piece>;

/// Plays the writer process: after a failure, it starts again from the last commit that returned.
class Replay {
 public:
  Replay(fs::path folder, const detail::StoreOptions& options, const Pieces& pieces)
      : folder_(std::move(folder)), options_(options), pieces_(pieces) {}

  /// Called between the commits, where no fault strikes.
  std::function<void()> on_commit = [] {};

  /// Whether it got to the end.
  bool run(Plan faults) {
    plan = faults;
    replaying = true;
    bool finished = true;
    try {
      store();
    } catch (const Error&) {
      finished = false;
    } catch (const std::bad_alloc&) {
      finished = false;
    }
    reached_ = plan.countdown < 0;
    plan = {};
    replaying = false;
    return finished;
  }
  [[nodiscard]] bool reached_the_fault() const { return reached_; }
  [[nodiscard]] std::uint64_t promised() const { return promised_; }

 private:
  void store() {
    detail::AttemptWriter writer(folder_, options_);
    const std::size_t batch = (pieces_.size() / 3) + 1;
    while (released_ < pieces_.size()) {
      const std::size_t end = std::min(pieces_.size(), released_ + batch);
      for (std::size_t i = released_; i < end; ++i) writer.append(i, pieces_[i]);
      writer.commit();
      released_ = end;
      promised_ = writer.stored() + writer.refused();
      const Plan faults = std::exchange(plan, {});
      on_commit();
      plan = faults;
    }
    writer.seal();
  }

  fs::path folder_;
  detail::StoreOptions options_;
  const Pieces& pieces_;
  std::size_t released_ = 0;
  std::uint64_t promised_ = 0;
  bool reached_ = false;
};

class Faults : public ::testing::Test {
 protected:
  void add_steps(int steps, std::size_t tensor_size, int stats_per_step) {
    for (int step = 0; step < steps; ++step) {
      const detail::Piece whole = attempt.tensor_piece("t", step, ramp(tensor_size, step));
      pieces.push_back(StoredAttempt::fragment(whole, 0, 4096));
      for (int i = 0; i < stats_per_step; ++i) {
        pieces.push_back(attempt.stats_piece("s", (step * stats_per_step) + i, {1}));
      }
      pieces.push_back(StoredAttempt::fragment(whole, 4096, whole.total_size - 4096));
      records += 1 + stats_per_step;
    }
  }

  /// Every stored record is either readable and right, once, or listed as a gap.
  void expect_sound(std::uint64_t at_least) const {
    const Reader reader(run.path());
    const detail::Verification verification = detail::verify(reader);
    ASSERT_TRUE(verification.damage.empty()) << verification.damage[0].what;
    std::uint64_t accounted = verification.records;
    for (const Gap& gap : reader.gaps()) accounted += gap.count;
    ASSERT_EQ(accounted, reader.status().stored + reader.status().dropped);
    ASSERT_GE(accounted, at_least);
    ASSERT_LE(accounted, records);
    for (const std::int64_t step : reader.steps("t")) {
      const auto all = reader.load_all("t", step);
      ASSERT_EQ(all.size(), 1U);
      ASSERT_EQ(all[0].values<float>()[1024], static_cast<float>(step + 128));
    }
  }

  /// Returns the store's files, which must all be listed, sealed, and trimmed or compacted.
  std::set<fs::path> expect_tidy() const {
    std::set<fs::path> expected{attempt.folder() / "ledger"};
    for (const auto& entries : detail::read_ledger(attempt.folder()).entries) {
      for (const detail::LedgerEntry& entry : entries) {
        if (entry.state == detail::SegmentState::expired) continue;
        const fs::path file = attempt.folder() / detail::segment_file_name(entry.locator);
        EXPECT_EQ(entry.state, detail::SegmentState::sealed);
        EXPECT_EQ(fs::file_size(file), detail::file_size(entry.locator, entry.commit.used));
        expected.insert(file);
        EXPECT_NE(entry.commit.has(detail::Commit::compact), holds_bulk(entry.locator.series));
      }
    }
    std::set<fs::path> files;
    for (const auto& entry : fs::directory_iterator(attempt.folder())) {
      const fs::path& file = entry.path();
      if (file.extension() != ".json" && file.filename() != "lock") files.insert(file);
    }
    EXPECT_EQ(files, expected);
    return files;
  }

  void fail_every_n(Failure failure, const detail::StoreOptions& options, int stride = 1) {
    attempt.crash();
    for (std::int64_t n = 0; !HasFailure(); n += stride) {
      SCOPED_TRACE(n);
      Replay replay(attempt.folder(), options, pieces);
      const bool finished = replay.run({failure, n});
      if (!replay.reached_the_fault()) {
        EXPECT_TRUE(finished);
        EXPECT_GT(n, 20);
        return;
      }
      expect_sound(finished ? records : replay.promised());
      ASSERT_TRUE(replay.run({}));
      expect_sound(records);
      for (const fs::path& file : expect_tidy()) fs::remove(file);
    }
  }

  TempFolder run;
  StoredAttempt attempt{run.path()};
  Pieces pieces;
  std::uint64_t records = 0;
};

TEST_F(Faults, EachFailedChangeLosesAndDoublesNothing) {
  add_steps(2, 1100, 20);
  fail_every_n(Failure::one_change, {.fsync = true, .min_free = 0});
}

TEST_F(Faults, AKillAtEachChangeLosesAndDoublesNothing) {
  add_steps(2, 1100, 20);
  fail_every_n(Failure::every_later_change, {.min_free = 0});
}

TEST_F(Faults, AKillAtEachChangeOfExpiryAndThinningKeepsTheBooksExact) {
  add_steps(1, 12000, 260);
  fail_every_n(Failure::every_later_change, {.max_size = 8'000, .min_free = 0});
  std::set<std::string> reasons;
  for (const Gap& gap : Reader(run.path()).gaps()) reasons.insert(gap.reason);
  EXPECT_EQ(reasons, (std::set<std::string>{"expired", "thinned"}));
}

TEST_F(Faults, EachFailedAllocationLosesAndDoublesNothing) {
  add_steps(1, 1100, 1);
  fail_every_n(Failure::one_allocation, {.min_free = 0}, 2);
}

TEST_F(Faults, FailedAllocationsInExpiryAndThinningKeepTheBooksExact) {
  add_steps(1, 12000, 260);
  fail_every_n(Failure::one_allocation, {.max_size = 8'000, .min_free = 0}, 61);
}

TEST_F(Faults, AKillAtEachChangeOfCompactionCostsALiveFollowerNothing) {
  // Each seal joins the new rows to the compact segment.
  constexpr int steps = 18;
  for (int step = 0; step < steps; ++step) pieces.push_back(attempt.stats_piece("s", step, {1}));
  records = steps;
  const Pieces first(pieces.begin(), pieces.begin() + 9);
  for (std::int64_t n = 0; !HasFailure(); ++n) {
    SCOPED_TRACE(n);
    Follower follower = Reader(run.path()).follow("s");
    std::int64_t followed = 0;
    const auto follow = [&] {
      while (const auto record = follower.next(std::chrono::seconds(0))) {
        EXPECT_EQ(record->step, followed++);
      }
    };
    Replay(attempt.folder(), {.min_free = 0}, first).run({});
    Replay replay(attempt.folder(), {.min_free = 0}, pieces);
    replay.on_commit = [&] { followed < 12 ? follow() : void(); };
    replay.run({Failure::every_later_change, n});
    const bool reached = replay.reached_the_fault();
    expect_sound(replay.promised());
    if (n % 2 == 0) follow();
    ASSERT_TRUE(replay.run({}));
    follow();
    EXPECT_EQ(followed, steps);
    for (const fs::path& file : expect_tidy()) fs::remove(file);
    if (reached) continue;
    EXPECT_GT(n, 40);
    return;
  }
}

TEST_F(Faults, AScanOutlivesAStaleFileWhetherOrNotItWasCompactedMeanwhile) {
  std::vector<std::int64_t> steps;
  for (const bool compacted : {false, true}) {
    bool reached = true;
    for (int n = 0; reached; ++n) {
      for (int i = 0; i < (n == 0 ? 1100 : 1); ++i) {
        attempt.stats("s", steps.emplace_back(std::ssize(steps)), {1});
      }
      attempt.commit();
      int reads = 0;
      read_is_stale = [&] {
        if (reads++ != n) return false;
        if (compacted) attempt.writer().seal();
        return true;
      };
      EXPECT_EQ(Reader(run.path()).series("s", "max").steps, steps) << compacted << n;
      read_is_stale = nullptr;
      reached = reads > n;
      EXPECT_TRUE(reached || n > 5);
    }
  }
}

TEST_F(Faults, ASyncThatFailsAtSealingIsReportedAndNothingIsRemoved) {
  attempt.tensor("t", 0, {1, 2});
  attempt.stats("s", 0, {1});
  sync_error = EDQUOT;
  attempt.writer().seal();
  sync_error = 0;
  EXPECT_NE(attempt.writer().warnings().late_error.find("quota"), std::string::npos);
  EXPECT_TRUE(fs::exists(attempt.folder() / "stats-000000.h5"));
  EXPECT_TRUE(Reader(run.path()).stats("s", 0));
}

TEST_F(Faults, AKillAtEachChangeCountsWhatALowDiskRefusesOnce) {
  add_steps(3, 1100, 2);
  fail_every_n(Failure::every_later_change, {.min_free = std::uint64_t{1} << 62U});
  EXPECT_EQ(Reader(run.path()).status().losses.at("low_disk"), 3U);
}

TEST_F(Faults, OnlyFsyncSyncsAndThenAroundEachCommitRecord) {
  for (const bool fsync : {false, true}) {
    StoredAttempt other(run.path(), fsync ? 1 : 2, {.fsync = fsync, .min_free = 0});
    other.tensor("x", 0, {1});
    syncs = 0;
    other.commit();
    other.commit();
    EXPECT_EQ(syncs, fsync ? 2 : 0);
  }
}

}  // namespace
}  // namespace tensortap::testing
