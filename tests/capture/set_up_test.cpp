#include <sys/wait.h>

#include <cstdlib>
#include <deque>

#include "capture/recording.h"
#include "tensortap/core/file.h"

namespace tensortap::testing {
namespace {

namespace fs = std::filesystem;

struct SettingUp : Recording {
  /// The message with which opening fails.
  std::string refusal(const Config& config = {}) {
    try {
      open({}, config);
    } catch (const Error& error) {
      return error.what();
    }
    return "it opened";
  }

  void record_once(double value, const Config& config = {}) { open({}, config).log("x", value, 0); }

  /// Runs `trainer` in a child, which then calls `exit`.
  template <typename Trainer>
  void in_child(Trainer trainer) {
    const pid_t child = ::fork();
    if (child == 0) {
      trainer();
      std::exit(0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
};

TEST_F(SettingUp, BadCallsAreRefusedAndLeaveTheRunWhole) {
  Recorder recorder = open();
  const double number = 1;
  const std::vector<std::int64_t> deep(65, 1);
  const std::array<std::int64_t, 2> vast{INT64_MAX, 2};
  EXPECT_EQ(recorder.log("", 1, 0), Outcome::empty_name);
  EXPECT_EQ(recorder.log("__metadata__", 1, 0), Outcome::reserved_name);
  EXPECT_EQ(recorder.log(std::string(4097, 'n'), 1, 0), Outcome::name_too_long);
  EXPECT_EQ(recorder.log("\xff", 1, 0), Outcome::name_not_utf8);
  EXPECT_EQ(recorder.log("x", 1), Outcome::no_step);
  EXPECT_EQ(recorder.log("x", TensorView{}, 0), Outcome::invalid_tensor);
  EXPECT_EQ(recorder.log("x", {.data = &number, .dtype = DType{99}}, 0), Outcome::invalid_tensor);
  EXPECT_EQ(recorder.log("x", {.data = &number, .shape = vast}, 0), Outcome::invalid_tensor);
  EXPECT_EQ(recorder.log("x", {.data = &number, .shape = deep}, 0), Outcome::too_many_dimensions);
  EXPECT_EQ(recorder.log(std::string(4096, 'n'),
                         {.data = &number, .shape = std::span(deep).first(64)}, 0),
            Outcome::recorded);
  recorder.close();
  EXPECT_EQ(recorder.log("x", 1, 0), Outcome::closed);
  EXPECT_EQ(reader().status().attempted, 1U);
  EXPECT_EQ(reader().load(std::string(4096, 'n'), 0).value().shape.size(), 64U);
}

TEST_F(SettingUp, ARingThatCannotFitOrABadSettingLeavesNoRun) {
  EXPECT_TRUE(contains(refusal({{"ring.szie", 1}}), "ring.size"));
  EXPECT_TRUE(contains(refusal({{"ring.on_full", "wait"}}), "ring.on_full"));
  if (fs::space("/dev/shm").available < (std::uint64_t{64} << 30U)) {
    EXPECT_TRUE(contains(refusal({{"ring.size", "64GiB"}}), "--shm-size"));
  }
  EXPECT_FALSE(fs::exists(run));
}

TEST_F(SettingUp, APathThatCannotBeWrittenOrANewerFormatIsRefused) {
  detail::replace_file(run, "a file");
  EXPECT_TRUE(contains(refusal(), "cannot write a run to " + run.string()));
  fs::remove(run);
  fs::create_directory(run);
  detail::replace_file(run / "tensortap.json", R"({"format": 3})");
  EXPECT_TRUE(contains(refusal(), "Upgrade tensortap"));
}

TEST_F(SettingUp, AMissingWriterIsAnErrorThatLeavesNoAttempt) {
  ::setenv("TENSORTAP_WRITER", "/no/such/writer", 1);
  const std::string message = refusal();
  ::unsetenv("TENSORTAP_WRITER");
  EXPECT_TRUE(contains(message, "/no/such/writer")) << message;
  EXPECT_FALSE(fs::exists(run / "rank-0" / "attempt-0"));
}

TEST_F(SettingUp, ASecondRecorderIsRefusedUntilTheFirstCloses) {
  Recorder first = open();
  first.log("x", 1.0, 0);
  for (const char* if_exists : {"resume", "overwrite"}) {
    EXPECT_TRUE(
        contains(refusal({{"run.if_exists", if_exists}}), "process " + std::to_string(::getpid())));
  }
  first.close();
  record_once(2);
  EXPECT_EQ(values_of<double>(reader().load("x", 0)), std::vector{2.0});
  EXPECT_EQ(reader().load_all("x", 0).size(), 2U);
}

TEST_F(SettingUp, OverwritingRemovesOnlyWhatWasOursAlsoUnderAReader) {
  record_once(1);
  const Reader early = reader();
  EXPECT_EQ(values_of<double>(early.load("x", 0)), std::vector{1.0});
  detail::replace_file(run / "checkpoint.pt", "weights");
  EXPECT_TRUE(contains(refusal({{"run.if_exists", "error"}}), "already holds a run"));
  record_once(2, {{"run.if_exists", "overwrite"}});
  EXPECT_EQ(early.load_all("x", 0).size(), 1U);
  EXPECT_EQ(values_of<double>(early.load("x", 0)), std::vector{2.0});
  EXPECT_EQ(detail::read_file(run / "checkpoint.pt"), "weights");
  EXPECT_EQ(std::distance(fs::directory_iterator(run / "rank-0"), {}), 2)
      << "one attempt and the lock";
}

TEST_F(SettingUp, OverwritingSparesARunThatAnotherRankIsRecording) {
  record_once(1);
  const Recorder other(run, {}, {{"ring.size", "64KiB"}}, {.rank = 1, .world_size = 2});
  EXPECT_TRUE(
      contains(refusal({{"run.if_exists", "overwrite"}}), "rank 1 is still being recorded"));
  EXPECT_TRUE(reader().load("x", 0));
}

TEST_F(SettingUp, AskingRepeatsUntilItGetsYesOrNo) {
  record_once(1);
  const auto open_with = [&](std::deque<std::optional<std::string>> answers) {
    const Recorder recorder(run, {}, {{"run.if_exists", "ask"}, {"ring.size", "64KiB"}},
                            {.ask = [&](std::string_view) {
                              auto answer = answers.at(0);
                              answers.pop_front();
                              return answer;
                            }});
  };
  EXPECT_THROW(open_with({std::nullopt}), Error);
  EXPECT_THROW(open_with({"maybe", "No"}), Error);
  EXPECT_TRUE(reader().load("x", 0));
  open_with({"", " Y\r"});
  EXPECT_FALSE(reader().load("x", 0));
}

TEST_F(SettingUp, SavedSettingsLoadAgainAndSpareTheUsersOwnFile) {
  open({NormListener("grad/*", {.every = 5})}, {{"ring.on_full", "drop"}});
  const Recorder again(folder / "again", {}, Config().add_file(run / "params.yaml"));
  EXPECT_EQ(again.get("ring.on_full"), "drop");
  EXPECT_EQ(again.get("listeners").at(0).at("every"), 5);

  detail::replace_file(run / "params.yaml", "lr: 0.1\n");
  open();
  EXPECT_EQ(detail::read_file(run / "params.yaml"), "lr: 0.1\n");
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(SettingUp, ExitWithoutClosingIsACleanEndAndAnExceptionIsNot) {
  in_child([&] {
    static Recorder& never_destroyed = *new Recorder(open());
    never_destroyed.log("x", 1, 0);
  });
  EXPECT_EQ(reader().status().state, RunState::finished);
  try {
    Recorder recorder = open();
    recorder.log("x", 2, 1);
    throw std::runtime_error("diverged");
  } catch (const std::runtime_error&) {
    EXPECT_EQ(reader().status().state, RunState::crashed);
  }
  EXPECT_EQ(reader().steps("x"), (Steps{0, 1}));
}

}  // namespace
}  // namespace tensortap::testing
