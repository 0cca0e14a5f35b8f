#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "alerts/alerter.h"
#include "support/temp_folder.h"
#include "tensortap/core/reducer.h"

namespace tensortap::writer {
namespace {

using namespace detail;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Floats = std::vector<float>;

constexpr float inf = std::numeric_limits<float>::infinity();

/// Hands records straight to an Alerter.
class Alerts : public ::testing::Test {
 protected:
  void number(const std::string& name, std::int64_t step, double value) {
    give(name, step, Kind::tensor, DType::float64, {}, std::as_bytes(std::span(&value, 1)));
  }
  void tensor(const std::string& name, std::int64_t step, const Floats& values,
              DType dtype = DType::float32) {
    std::vector<std::int64_t> shape{static_cast<std::int64_t>(values.size())};
    const Stats stats = compute_stats({.data = values.data(), .shape = shape});
    if (values.size() == 1) shape.clear();
    give(name, step, Kind::stats, dtype, shape, std::as_bytes(std::span(&stats, 1)));
  }
  void summary(const std::string& name, std::int64_t step, const Reducer& reducer,
               const std::vector<double>& numbers) {
    const std::int64_t dim = 0;
    const auto cells = static_cast<std::int64_t>(numbers.size() / reducer.empty_cell.size());
    SummaryArray array = empty_summary(reducer, {&dim, 1}, {&cells, 1});
    array.numbers = numbers;
    std::vector<std::byte> payload;
    encode_summary(array, payload);
    give(name, step, reducer.kind, DType::float32, {cells}, payload);
  }
  /// `curve` times noise of that spread.
  void noisy(const std::string& name, int steps, double spread,
             const std::function<double(int)>& curve) {
    for (int step = 0; step < steps; ++step) number(name, step, curve(step) * noise(spread));
  }
  double noise(double spread) { return std::lognormal_distribution(0.0, spread)(random_); }

  void restart() {
    alerter().settle(Alerter::Moment::commit);
    alerter_.reset();
  }
  /// "type name step" of each so far.
  std::vector<std::string> raised() {
    alerter().settle(Alerter::Moment::flush);
    std::vector<std::string> lines;
    for (const Alert& alert : read_alert_file(folder.path()).alerts) {
      lines.push_back(alert.type + " " + alert.name + " " + std::to_string(alert.step));
    }
    return lines;
  }
  Alert first() {
    raised();
    return read_alert_file(folder.path()).alerts.at(0);
  }

  Settings settings;
  testing::TempFolder folder;

 private:
  Alerter& alerter() { return alerter_ ? *alerter_ : alerter_.emplace(folder.path(), settings); }
  void give(const std::string& name, std::int64_t step, Kind kind, DType dtype,
            const std::vector<std::int64_t>& shape, std::span<const std::byte> bytes) {
    const auto id = ids_.try_emplace(name, static_cast<std::uint32_t>(ids_.size() + 2)).first;
    alerter().see(position_++, {.name = {id->second, name},
                                .mode = {1, "train"},
                                .kind = kind,
                                .dtype = dtype,
                                .shape = shape,
                                .step = step,
                                .total_size = bytes.size(),
                                .bytes = bytes});
  }

  std::optional<Alerter> alerter_;
  std::map<std::string, std::uint32_t> ids_;
  std::uint64_t position_ = 0;
  std::mt19937 random_{7};
};

double learning_curve(int step) { return 2.5 + (8 * std::exp(-step / 15.0)); }

TEST_F(Alerts, ALanguageModelsSpikeIsSeenEachTimeEvenWhileTheLossFalls) {
  noisy("loss", 4000, 0.02,
        [](int step) { return learning_curve(step) * (step % 400 == 90 ? 1.4 : 1); });
  EXPECT_THAT(raised(), ::testing::SizeIs(10));
  EXPECT_EQ(raised().at(0), "spike loss 90");
  EXPECT_EQ(raised().at(9), "spike loss 3690");
}

TEST_F(Alerts, WarmUpSchedulesAndNoiseRaiseNone) {
  noisy("loss", 10'000, 0.15,
        [](int step) { return learning_curve(step) / (1 + std::floor(step / 3000.0)); });
  noisy("train/loss", 3000, 0.03, [](int step) { return step % 7 == 3 ? 3.5 : 2.0; });
  noisy("kl_loss", 3000, 0.05, [](int step) { return std::min(step + 1, 1000); });
  noisy("policy_loss", 3000, 0.5, [](int step) { return step % 3 - 1.0; });
  noisy("grad_norm", 10'000, 0.4, learning_curve);
  noisy("lr", 3000, 0, [](int step) { return 1000 - (step % 1000); });
  for (int step = 0; step < 3000; ++step) {
    tensor("param/bias", step, Floats(2, 1e-7F * static_cast<float>(step * step)));
  }
  EXPECT_THAT(raised(), IsEmpty());
}

TEST_F(Alerts, ASlowRiseIsSeenLongBeforeAnyStepJumps) {
  noisy("loss", 600, 0.03, [](int step) { return 2 * std::pow(1.004, std::max(step - 300, 0)); });
  EXPECT_THAT(first().message, HasSubstr("has grown"));
  EXPECT_THAT(first().step, ::testing::AllOf(::testing::Gt(300), ::testing::Lt(420)));
}

TEST_F(Alerts, ATensorThatGrowsATenthInEachStepIsSeen) {
  for (int step = 0; step < 340; ++step) {
    const double size = std::pow(1.1, std::max(step - 300, 0)) * noise(0.03);
    tensor("act/queries", step, Floats(2, static_cast<float>(size)));
  }
  EXPECT_THAT(first().message, HasSubstr("has grown"));
}

TEST_F(Alerts, ALossThatIsOnlyHighNeedsAGradientToAgree) {
  for (int step = 0; step < 700; ++step) {
    const double usual = step % 2 == 0 ? 1.04 : 0.96;
    number("loss", step, step == 300 || step == 650 ? 1.3 : usual);
    number("grad_norm", step, step == 500 || step == 650 ? 4 : usual);
  }
  EXPECT_THAT(raised(), ElementsAre("spike loss 650"));
}

TEST_F(Alerts, AJumpByTheFactorAlwaysCounts) {
  settings.alerts_spike_factor = 1.1;
  for (int step = 0; step < 300; ++step) number("loss", step, step % 30 == 29 ? 1.12 : 1);
  EXPECT_THAT(raised(), ::testing::SizeIs(10));
}

TEST_F(Alerts, ANegativeLossSpikesUpwardsOnly) {
  noisy("loss", 200, 0.01, [](int step) { return step == 50 ? -9 : (step == 150 ? -1 : -3); });
  EXPECT_THAT(raised(), ElementsAre("spike loss 150"));
}

TEST_F(Alerts, TheModelsOwnLossCountsAndIsNamedBesideALayer) {
  for (int step = 0; step < 50; ++step) {
    tensor("act/fc", step, Floats(2, step == 40 ? 6 : 1));
    tensor("act/__root__:loss", step, {step == 40 ? 3.0F : 2.0F});
  }
  EXPECT_THAT(raised(), ElementsAre("spike act/fc 40", "spike act/__root__:loss 40"));
}

TEST(Roles, GoByWholeWords) {
  for (const char* name : {"normalized_loss", "train/CELoss", "grad_penalty_loss", "loss_mask"}) {
    EXPECT_EQ(role_of(name).family, Family::loss) << name;
  }
  for (const char* name : {"gradNorm", "loss/grad_norm", "total/__all__"}) {
    EXPECT_EQ(role_of(name).family, Family::grad_norm) << name;
  }
  for (const char* name :
       {"glossary", "upgrades", "normal_share", "loss_scale", "attention/mean"}) {
    EXPECT_EQ(role_of(name).family, Family::other) << name;
  }
}

TEST_F(Alerts, MasksAreExcusedAndFallsAreNot) {
  struct Case {
    const char* name;
    Floats usual;
    Floats last;
    const char* expected;
    DType dtype = DType::float32;
  };
  const Floats ones(8, 1);
  const std::vector<Case> cases{
      {"act/scores", {1, 2, -inf}, {1, -inf, -inf}, nullptr},
      {"act/additive", {0, 0}, {0, -inf}, nullptr},
      {"act/filled", {1, 2, 3}, {1, 2, -1e9}, nullptr},
      {"act/lowest", {0, 0}, {0, -65504}, nullptr, DType::float16},
      {"act/own_fill", {1, -5e4}, {1, -5e4}, nullptr, DType::float16},
      {"input/lm:attention_mask", {1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, ones, nullptr},
      {"act/count", ones, Floats(8, 1000), nullptr, DType::int64},
      {"act/new", {1, 2}, {1, -inf}, "nonfinite"},
      {"act/log_softmax", {-1, -2}, {0, -inf}, "nonfinite"},
      {"act/all", {1, -inf}, {-inf, -inf}, "nonfinite"},
      {"act/plus", {1, -inf}, {1, inf}, "nonfinite"},
      {"act/fall", {1, -1}, {1, -3e5}, "spike"},
      {"act/beside_inf", {1, -inf}, {50, -inf}, "spike"},
      {"act/beside_fill", {1, -1e9}, {50, -1e9}, "spike"},
      {"act/mask_head", {1, -1}, {50, -50}, "spike"},
      {"act/half", {-3e4, 1e3}, {-4e4, 1}, "near_limit", DType::float16},
  };
  std::vector<std::string> expected;
  std::int64_t step = 0;
  for (const Case& each : cases) {
    for (int i = 0; i < 20; ++i) tensor(each.name, step++, each.usual, each.dtype);
    tensor(each.name, step, each.last, each.dtype);
    if (each.expected != nullptr) {
      expected.push_back(std::string(each.expected) + " " + each.name + " " + std::to_string(step));
    }
  }
  EXPECT_EQ(raised(), expected);
}

TEST_F(Alerts, ALayerIsDeadOnlyIfItWasActiveOrIsAllZero) {
  Floats one_hot(200);
  one_hot[0] = 1;
  for (int step = 0; step < 40; ++step) {
    tensor("act/one_hot", step, one_hot);
    tensor("act/relu", step, step == 0 ? Floats(200, 1) : one_hot);
  }
  EXPECT_THAT(raised(), ElementsAre("dead_units act/relu 10"));
}

TEST_F(Alerts, AnyReducersResultIsJudged) {
  for (int step = 0; step < 60; ++step) {
    summary("attention/h.0:max_logit", step, maximum_reducer,
            {5, step == 30 ? 90.0 : 7.0, step == 55 ? std::nan("") : -HUGE_VAL});
    summary("update/bias", step, norm_ratio_reducer, {1, 0});
  }
  EXPECT_THAT(raised(), ElementsAre("spike attention/h.0:max_logit 30",
                                    "nonfinite attention/h.0:max_logit 55"));
}

TEST_F(Alerts, EachOfTheUsersRulesRaisesItsOwn) {
  settings.alerts_rules = {{.patterns = {"tokens*"}, .deviations = 6},
                           {.patterns = {"act/*"}, .stat = "min", .below = -2},
                           {.patterns = {"attention/*"}, .above = 8}};
  for (int step = 0; step < 60; ++step) {
    number("tokens_per_second", step, (step == 40 ? 700 : 1000) * noise(0.02));
    tensor("act/fc", step, {3, step >= 41 ? -2.5F : -1});
    summary("attention/h.0:max_logit", step, maximum_reducer, {5, step == 42 ? 9.0 : 7.0});
  }
  EXPECT_THAT(raised(), ElementsAre("rule tokens_per_second 40", "rule act/fc 41",
                                    "rule attention/h.0:max_logit 42"));
  EXPECT_THAT(first().message, HasSubstr("more than 6 deviations"));
}

TEST_F(Alerts, ARestartKeepsWhatWasLearntUnlessTheFileIsDamaged) {
  settings.alerts_rules = {{.patterns = {"speed"}, .deviations = 6}};
  for (int step = 0; step < 100; ++step) {
    if (step == 40 || step == 80) restart();
    if (step == 80) std::ofstream(folder.path() / "baselines.bin", std::ios::app) << "x";
    number("loss", step, step == 41 || step == 81 ? 3 : 2);
    number("speed", step, step == 41 || step == 81 ? 3 : 2);
  }
  EXPECT_THAT(raised(), ElementsAre("spike loss 41", "rule speed 41"));
}

}  // namespace
}  // namespace tensortap::writer
