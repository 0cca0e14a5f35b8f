#include <cmath>
#include <limits>

#include "capture/recording.h"
#include "tensortap/capture/engine.h"
#include "tensortap/core/file.h"

namespace tensortap::testing {
namespace {

using Listening = Recording;

const Values<float> three_four({3, 4});
const Values<float> twelve({12, 0});

TEST_F(Listening, PatternsSchedulesAndModesSelect) {
  Recorder recorder = open({
      TensorListener("act/*", {.exclude = "act/b", .every = 3, .start = 2, .stop = 9}),
      StatsListener({"act/b", "grad/*"}, {.modes = {"validate"}}),
  });
  for (std::int64_t step = 0; step < 12; ++step) {
    const Scope scope = recorder.step(step, step == 5 ? "validate" : "train");
    for (const char* name : {"act/a", "act/b", "grad/w", "other"})
      recorder.record(name, three_four.view());
  }
  recorder.close();
  EXPECT_EQ(reader().names("*", {.kind = Kind::tensor}), Names{"act/a"});
  EXPECT_EQ(reader().names("*", {.kind = Kind::stats}), (Names{"act/b", "grad/w"}));
  EXPECT_EQ(reader().steps("act/a"), (Steps{2, 8}));
  EXPECT_EQ(reader().steps("act/a", {.mode = "validate"}), Steps{5});
  EXPECT_EQ(reader().stats("grad/w", 5).value().mean, 3.5);
  EXPECT_EQ(warnings, Names{});
}

TEST_F(Listening, ListenersThatYieldTheSameRecordStoreItOnce) {
  Recorder recorder = open({TensorListener("*"), TensorListener("x"),
                            TensorListener("x", {.name = "copy"}), HistogramListener("x")});
  {
    const Scope step = recorder.step(0);
    recorder.record("x", three_four.view());
  }
  recorder.close();
  EXPECT_EQ(reader().status().stored, 3U);
  EXPECT_EQ(values_of<float>(reader().load("copy/x", 0)), three_four.data);
  EXPECT_EQ(reader().names("*", {.kind = Kind::histogram}), Names{"x"});
}

TEST_F(Listening, NormsAddUpOverAStepEvenIfItIsEnteredAgain) {
  Recorder recorder = open({NormListener("*")});
  const auto step = [&](std::int64_t number, const char* name, const Values<float>& values) {
    const Scope scope = recorder.step(number);
    recorder.record(name, values.view());
  };
  step(0, "a", three_four);
  step(0, "b", twelve);
  step(1, "a", Values<float>({1, std::numeric_limits<float>::infinity()}));
  step(2, "a", Values<float>({NAN, std::numeric_limits<float>::infinity()}));
  step(3, "b", twelve);
  recorder.close();
  EXPECT_DOUBLE_EQ(values_of<double>(reader().load("norm/a", 0)).at(0), 5);
  EXPECT_EQ(reader().load_all("norm/__all__", 0).size(), 1U);
  const std::vector<double> totals = reader().series("norm/__all__").values;
  EXPECT_DOUBLE_EQ(totals.at(0), 13);
  EXPECT_TRUE(std::isinf(totals.at(1)));
  EXPECT_TRUE(std::isnan(totals.at(2)));
  EXPECT_DOUBLE_EQ(totals.at(3), 12);
}

TEST_F(Listening, AProvisionalTakeIsReplacedByTheNext) {
  Recorder recorder = open({TensorListener("*"), StatsListener("*"), NormListener("*")});
  const auto engine = detail::engine_of(recorder);
  detail::Site& site = *engine->router().site("grad/w");
  {
    const Scope step = recorder.step(0);
    engine->taker().take(site, three_four.view(), {.provisional = true});
    engine->taker().flush_pending();
    engine->taker().take(site, three_four.view(), {.provisional = true});
    engine->taker().take(site, twelve.view(), {.provisional = true});
  }
  recorder.close();
  EXPECT_EQ(reader().load_all("grad/w", 0).size(), 1U);
  EXPECT_EQ(values_of<float>(reader().load("grad/w", 0)), twelve.data);
  EXPECT_EQ(reader().stats("grad/w", 0).value().count, 2U);
  EXPECT_DOUBLE_EQ(reader().series("norm/__all__").values.at(0), 12);
}

struct Doubler : Listener {
  using Listener::Listener;
  void on_step_begin(std::int64_t /*step*/) override { seen = 0; }
  void on_tensor(std::string_view name, const TensorView& tensor) override {
    if (name == "poison") throw std::runtime_error("it is poison");
    ++seen;
    log(name, 2 * *static_cast<const float*>(tensor.data));
  }
  void on_step_end(std::int64_t /*step*/) override { log("seen", seen); }
  int seen = -1;
};

TEST_F(Listening, ACustomListenerLogsOnDueStepsUntilItThrows) {
  Recorder recorder = open({Doubler("*", {.name = "twice", .every = 2}), StatsListener("x")});
  for (std::int64_t step = 0; step < 8; ++step) {
    const Scope scope = recorder.step(step);
    if (step >= 4) recorder.record("poison", twelve.view());
    recorder.record("x", three_four.view());
  }
  recorder.close();
  EXPECT_EQ(reader().series("twice/x").values, (std::vector{6.0, 6.0}));
  EXPECT_EQ(reader().series("twice/seen").steps, (Steps{0, 2}));
  EXPECT_EQ(reader().series("twice/seen").values, (std::vector{1.0, 1.0}));
  EXPECT_EQ(reader().steps("x").size(), 8U);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(contains(warnings[0], "twice") && contains(warnings[0], "it is poison"));
}

TEST_F(Listening, TheFirstStepListsEveryNameAndReportsAPatternThatMissed) {
  Recorder recorder = open({StatsListener({"act/fc1", "act/cf2"})});
  for (std::int64_t step = 0; step < 2; ++step) {
    const Scope scope = recorder.step(step);
    for (const char* name : {"act/fc2", "act/fc1", "line\nbreak"})
      recorder.record(name, three_four.view());
  }
  EXPECT_EQ(detail::read_file(run / "available_tensor_names.txt"),
            "act/fc1\t[2]\tfloat32\nact/fc2\t[2]\tfloat32\nline\\nbreak\t[2]\tfloat32\n");
  recorder.close();
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(contains(warnings[0], "'act/cf2'") && contains(warnings[0], "act/fc2"));
}

TEST_F(Listening, TheEndOfAStretchOfOneModeFlushes) {
  Recorder recorder = open({}, {{"writer.commit_interval", "60s"}});
  {
    const Scope step = recorder.step(0);
    recorder.log("loss", 1.0);
  }
  const Scope step = recorder.step(0, "validate");
  EXPECT_EQ(reader().steps("loss"), Steps{0});
}

TEST_F(Listening, ScopesAndModesOverrideSettingsAndRestoreThem) {
  Recorder recorder = open({TensorListener("*")}, {{"modes.validate.capture.enabled", false}});
  const auto step = [&](std::int64_t number, const char* mode = "train") {
    const Scope scope = recorder.step(number, mode);
    return recorder.record("x", three_four.view());
  };
  EXPECT_EQ(step(0, "validate"), Outcome::skipped);
  EXPECT_EQ(step(1), Outcome::recorded);
  {
    const Scope off = recorder.scoped({{"capture.enabled", false}});
    EXPECT_EQ(step(2), Outcome::skipped);
    EXPECT_EQ(recorder.log("loss", 1.0, 2), Outcome::skipped);
    const Scope on = recorder.scoped({{"capture.enabled", true}});
    EXPECT_EQ(step(3), Outcome::recorded);
  }
  EXPECT_EQ(recorder.get("capture.enabled"), true);
  recorder.set("listeners", Value::parse(R"([{"type": "stats", "patterns": "x"}])"));
  step(4);
  EXPECT_THROW(recorder.set("ring.size", "1MiB"), BadValueError);
  recorder.close();
  EXPECT_EQ(reader().steps("x", {.kind = Kind::tensor}), (Steps{1, 3}));
  EXPECT_EQ(reader().steps("x", {.kind = Kind::stats}), Steps{4});
  EXPECT_EQ(reader().modes(), Names{"train"});
}

TEST_F(Listening, AStepInsideAnotherGivesItBack) {
  Recorder recorder = open();
  {
    const Scope outer = recorder.step(10);
    recorder.log("x", 1);
    {
      const Scope inner = recorder.step(0, "validate");
      recorder.log("x", 2);
    }
    recorder.log("x", 3);
  }
  recorder.close();
  EXPECT_EQ(reader().load("x", 10).value().call, 1U);
  EXPECT_EQ(values_of<int>(reader().load("x", 0, {.mode = "validate"})), std::vector{2});
}

}  // namespace
}  // namespace tensortap::testing
