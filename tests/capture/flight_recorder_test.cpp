#include <stdexcept>

#include "recording.h"
#include "routing/allowances.h"

namespace tensortap::testing {
namespace {

using FlightRecorder = Recording;

TEST_F(FlightRecorder, KeepsTheStepsAroundATriggerAndAroundAnException) {
  {
    Recorder recorder = open({WindowListener("act/*", {}, 2)}, {{"window.steps_after", 1}});
    for (std::int64_t number = 0; number < 40; ++number) {
      try {
        const Scope step = recorder.step(number);
        recorder.record("act/x", counting_from(number, 50).view());
        if (number == 10) {
          EXPECT_EQ(recorder.trigger("odd"), Outcome::recorded);
        }
        if (number == 30) throw std::runtime_error("bad batch");
      } catch (const std::runtime_error&) {
        continue;
      }
    }
  }
  EXPECT_EQ(reader().steps("act/x"), (Steps{8, 9, 10, 11, 28, 29, 30, 31}));
  EXPECT_EQ(values_of<std::int64_t>(reader().load("act/x", 29)), counting_from(29, 50).data);
  const std::vector<Trigger> triggers = reader().triggers();
  ASSERT_EQ(triggers.size(), 2U);
  EXPECT_EQ(triggers[0].reason, "odd");
  EXPECT_EQ(triggers[1].source, "exception");
  EXPECT_EQ(triggers[1].step, 30);
}

TEST(Allowances, ThinTheCostliestFirstAndKeepToTheIncome) {
  using Seconds = detail::Allowances::Seconds;
  constexpr int steps = 1000;
  const std::vector<double> costs{1, 2, 20, 100};
  detail::Allowances allowances;
  std::vector<int> taken(costs.size());
  for (std::size_t account = 0; account < costs.size(); ++account) allowances.open(Seconds(5));
  for (int step = 0; step < steps; ++step) {
    allowances.earn(Seconds(13), Seconds(5));
    for (std::size_t account = 0; account < costs.size(); ++account) {
      if (allowances.overdrawn(account)) continue;
      allowances.spend(account, Seconds(costs[account]));
      ++taken[account];
    }
  }
  // The cheap two take 3 of the 13, and the others share the rest.
  EXPECT_EQ(taken[0], steps);
  EXPECT_EQ(taken[1], steps);
  EXPECT_NEAR(taken[2], steps * 5.0 / 20, 2);
  EXPECT_NEAR(taken[3], steps * 5.0 / 100, 2);
}

}  // namespace
}  // namespace tensortap::testing
