#include <gmock/gmock.h>

#include <thread>

#include "capture/recording.h"
#include "tensortap/capture/engine.h"

namespace tensortap::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Stepping : Recording {
  /// Logs `value` as the loss of each step.
  static void train(Recorder& recorder, const Steps& steps, double value) {
    for (const std::int64_t number : steps) {
      const Scope step = recorder.step(number);
      recorder.log("loss", value);
    }
  }

  [[nodiscard]] std::vector<int> attempts_at(std::int64_t step) const {
    std::vector<int> attempts;
    for (const Record& record : reader().load_all("loss", step)) attempts.push_back(record.attempt);
    return attempts;
  }
};

TEST_F(Stepping, AStepWithNoNumberIsTheNextAndAnEvaluationBelongsToTheLatest) {
  Recorder recorder = open();
  recorder.first_step(7);
  for (int round = 0; round < 3; ++round) {
    {
      const Scope step = recorder.step();
      recorder.log("loss", 1.0);
    }
    const Scope step = recorder.step(std::nullopt, "validate");
    recorder.log("loss", 2.0);
  }
  recorder.close();
  EXPECT_EQ(reader().steps("loss"), (Steps{7, 8, 9}));
  EXPECT_EQ(reader().steps("loss", {.mode = "validate"}), (Steps{7, 8, 9}));
  EXPECT_EQ(warnings, Names{});
}

TEST_F(Stepping, EachPassOverTheSameStepsIsAnAttempt) {
  Recorder recorder = open();
  train(recorder, {0, 1, 2, 3}, 1);
  train(recorder, {1, 2, 3}, 2);
  train(recorder, {0}, 3);
  recorder.close();
  EXPECT_THAT(reader().series("loss").values, ElementsAre(3));
  EXPECT_THAT(reader().series("loss", {}, {.attempt = 1}).values, ElementsAre(2, 2, 2));
  EXPECT_THAT(attempts_at(1), ElementsAre(0, 1));
  EXPECT_EQ(reader().load("loss", 1, {.attempt = 1}).value().call, 0U);
  EXPECT_EQ(reader().status().state, RunState::finished);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("takes over 3 stored steps")));
}

TEST_F(Stepping, OnlyAnOutermostTrainingStepThatHasHadItsUpdateIsARollback) {
  Recorder recorder = open();
  detail::Stepper& stepper = detail::engine_of(recorder)->stepper();
  stepper.expect_updates();
  train(recorder, {0, 1, 0, 1}, 1);
  stepper.note_update();
  train(recorder, {1}, 1);
  recorder.log("loss", 1.0, 0);
  {
    const Scope outer = recorder.step(0, "validate");
    train(recorder, {0}, 1);
  }
  train(recorder, {0}, 2);
  recorder.close();
  EXPECT_THAT(attempts_at(0), ElementsAre(0, 0, 0, 0, 1));
  EXPECT_THAT(attempts_at(1), ElementsAre(0, 0, 0));
}

TEST_F(Stepping, AFollowerGoesOnThroughARollback) {
  Recorder recorder = open();
  Follower follower = reader().follow("loss", {}, true);
  std::vector<double> seen;
  std::thread watcher([&] {
    while (const std::optional<Record> record = follower.next()) {
      seen.push_back(record->values<double>().front());
    }
  });
  for (const double pass : {1, 2, 3}) train(recorder, {0, 1}, pass);
  recorder.close();
  watcher.join();
  EXPECT_THAT(seen, ElementsAre(1, 1, 2, 2, 3, 3));
}

}  // namespace
}  // namespace tensortap::testing
