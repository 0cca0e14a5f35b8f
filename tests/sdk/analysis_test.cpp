#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "analysis/step_reader.h"
#include "history/history.h"
#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/core/reduce.h"
#include "tensortap/diagnose.h"
#include "tensortap/diff.h"

namespace tensortap::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Floats = std::vector<float>;

enum class StoredAs : std::uint8_t { stats, whole, by_token, fingerprint };

/// A made-up model of three layers, on batches of 8 samples of 4 tokens, in two micro-batches.
struct MadeUpRun {
  /// May change a tensor before it is stored.
  std::function<void(const std::string& name, int step, unsigned call, Floats&)> plant{};
  StoredAs outputs = StoredAs::stats;
  StoredAs parameters = StoredAs::stats;
  std::function<float(int)> rate = [](int) { return 1e-3F; };
  std::vector<std::string> layers{"a", "b", "c"};
  int first = 0;
  int steps = 60;
  int every = 1;
  int rank = 0;

  [[nodiscard]] Reader write(const std::filesystem::path& run) const {
    StoredAttempt attempt(run, rank);
    std::vector<Floats> weights(layers.size(), noise("weights", 0, 0));
    for (int step = first; step < steps; ++step) {
      for (const unsigned call : {0U, 1U}) {
        for (std::size_t i = 0; i < layers.size(); ++i) {
          // Each layer has a size of its own, by its last letter.
          Floats values = noise(layers[i].substr(layers[i].size() - 1), step, call);
          for (float& value : values) value *= static_cast<float>(layers[i].back() - 'a' + 1);
          put(attempt, "act/" + layers[i], step, call, values, outputs);
        }
        Floats loss{2 + (noise("loss", step, call)[0] / 50)};
        if (plant) plant("loss", step, call, loss);
        attempt.tensor("loss", step, loss, {.call = call});
      }
      for (std::size_t i = 0; i < layers.size(); ++i) {
        put(attempt, "param/" + layers[i] + ".weight", step, 0, weights[i], parameters);
        const Floats update = noise(std::to_string(i), step, 0);
        for (std::size_t j = 0; j < update.size(); ++j) weights[i][j] += rate(step) * update[j];
      }
    }
    attempt.finish();
    return Reader(run);
  }

 private:
  static Floats noise(const std::string& name, int step, unsigned call) {
    std::minstd_rand random(std::hash<std::string>()(name + std::to_string((2 * step) + call)));
    Floats values(8 * 4 * 8);
    for (float& value : values) value = std::uniform_real_distribution(-1.0F, 1.0F)(random);
    return values;
  }

  void put(StoredAttempt& attempt, const std::string& name, int step, unsigned call, Floats& values,
           StoredAs form) const {
    if (plant) plant(name, step, call, values);
    if (step % every != 0) return;
    const std::vector<std::int64_t> shape{8, 4, 8};
    const Stats stats = stats_of(values);
    std::vector<std::byte> summary;
    std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    Kind kind = Kind::tensor;
    if (form == StoredAs::stats) {
      kind = Kind::stats;
      bytes = std::as_bytes(std::span(&stats, 1));
    } else if (form != StoredAs::whole) {
      const bool by_token = form == StoredAs::by_token;
      const auto& reducer = by_token ? detail::axis_stats_reducer : detail::fingerprint_reducer;
      detail::ReduceOptions options;
      if (by_token) options.per = {0, 1};
      detail::encode_summary(
          detail::summarise(reducer, {.data = values.data(), .shape = shape}, options), summary);
      kind = reducer.kind;
      bytes = summary;
    }
    detail::Piece piece = attempt.piece(name, step, bytes, shape, {.call = call});
    piece.kind = kind;
    if (kind != Kind::tensor) piece.series = detail::series_of_reduced(kind);
    attempt.append(piece);
  }
};

void scale(Floats& values, float factor, std::size_t first = 0, std::size_t count = 256) {
  for (float& value : std::span(values).subspan(first, count)) value *= factor;
}

std::vector<std::string> changed_names(const Diagnosis& found) {
  std::vector<std::string> names;
  names.reserve(found.changed.size());
  for (const Diagnosis::Change& change : found.changed) names.push_back(change.name);
  return names;
}

class Analysis : public ::testing::Test {
 protected:
  TempFolder folder;
  std::filesystem::path run = folder / "run";
};

TEST_F(Analysis, AHealthyRunHasNothingToExplainAtAnyStep) {
  const Reader reader = MadeUpRun().write(run);
  EXPECT_EQ(diagnose(reader).text(), "No non-finite value and no alert.");
  for (const int step : {0, 20, 40, 59})
    EXPECT_FALSE(diagnose(reader, {}, step).has_finding()) << step;
  EXPECT_FALSE(diagnose(reader, {}, 0).complete);
  EXPECT_THAT(diagnose(reader, {}, 99).text(), HasSubstr("Not all could be seen"));
}

TEST_F(Analysis, ASpikeIsTracedToItsLayerAndMicroBatch) {
  const auto plant = [](const std::string& name, int step, unsigned call, Floats& values) {
    if (step != 50 || call != 1) return;
    if (name == "act/b" || name == "act/c") scale(values, 6);
    if (name == "loss") values[0] = 3;
  };
  const Diagnosis found = diagnose(MadeUpRun{.plant = plant}.write(run));
  ASSERT_TRUE(found.first_spike);
  EXPECT_EQ(std::tuple(found.first_spike->name, found.first_spike->step, found.first_spike->call),
            std::tuple("loss", 50, 1U));
  EXPECT_EQ(std::tuple(found.origin, found.module, found.arose_at_step),
            std::tuple("forward", "b", 50));
  ASSERT_THAT(changed_names(found), ElementsAre("act/b", "act/c", "loss"));
  EXPECT_NEAR(found.changed[0].ratio(), 6, 0.6);
  EXPECT_THAT(found.text(), HasSubstr("call 1 of 2"));
  EXPECT_THAT(found.json(), HasSubstr(R"("samples":[])"));
  EXPECT_THAT(found.notes.at(0), HasSubstr("per=0"));
}

TEST_F(Analysis, BadTokensAreFoundFromStatisticsByTokenOrWholeTensors) {
  for (const StoredAs form : {StoredAs::by_token, StoredAs::whole}) {
    for (const float factor : {30.0F, NAN}) {
      const auto plant = [&](const std::string& name, int step, unsigned call, Floats& values) {
        if (step == 25 && call == 0 && name == "act/a")
          scale(values, factor, (5 * 32) + (2 * 8), 8);
      };
      const TempFolder own;
      const Diagnosis found = diagnose(
          MadeUpRun{.plant = plant, .outputs = form, .steps = 26}.write(own / "run"), {}, 25);
      EXPECT_THAT(found.samples, ElementsAre(5));
      ASSERT_EQ(found.tokens.size(), 1U);
      EXPECT_EQ(found.tokens[0].position, 2);
      EXPECT_EQ(found.first_nonfinite.has_value(), std::isnan(factor));
    }
  }
}

TEST_F(Analysis, ALargeUpdateIsSeenInTheParametersStatistics) {
  const auto plant = [](const std::string& name, int step, unsigned, Floats& values) {
    if (step >= 52 && name == "loss") values[0] = 4;
  };
  const auto rate = [](int step) { return step == 50 ? 3e-2F : 1e-3F; };
  const Diagnosis found = diagnose(MadeUpRun{.plant = plant, .rate = rate}.write(run));
  EXPECT_EQ(std::tuple(found.step, found.origin, found.arose_at_step),
            std::tuple(52, "update", 50));
}

TEST_F(Analysis, GrowthThatEndedLongAgoIsNotTheBeginningOfAJump) {
  const auto plant = [](const std::string& name, int step, unsigned, Floats& values) {
    if (name == "act/b")
      scale(values, static_cast<float>(std::clamp(step - 30, 1, 40) * (step == 199 ? 4 : 1)));
  };
  const Reader reader = MadeUpRun{.plant = plant, .layers = {"a", "b"}, .steps = 200}.write(run);
  EXPECT_EQ(diagnose(reader, {}, 199).arose_at_step, 199);
}

TEST_F(Analysis, AnOldBlipIsNotTheBeginningOfAJump) {
  const auto plant = [](const std::string& name, int step, unsigned, Floats& values) {
    if (name != "act/b") return;
    const float blip = step == 60 || step == 61 ? 1.6F : 1;
    const float growth = std::pow(1.004F, static_cast<float>(std::max(step - 60, 0)));
    scale(values, blip * growth * (step >= 240 ? 7 : 1));
  };
  const Reader reader = MadeUpRun{.plant = plant, .layers = {"a", "b"}, .steps = 244}.write(run);
  for (int step = 240; step < 244; ++step) EXPECT_EQ(diagnose(reader, {}, step).arose_at_step, 240);
}

TEST_F(Analysis, ABriefSpikeIsExplainedAlikeFromTheStepsAfterIt) {
  const auto plant = [](const std::string& name, int step, unsigned, Floats& values) {
    if (step == 50 && name == "loss") values[0] = 3;
  };
  const Reader reader = MadeUpRun{.plant = plant}.write(run);
  for (int step = 50; step < 60; ++step) {
    const Diagnosis found = diagnose(reader, {}, step);
    EXPECT_EQ(std::tuple(found.origin, found.arose_at_step), std::tuple("data", 50)) << step;
  }
}

TEST_F(Analysis, StepsTooManyForMemoryAreLeftForTheNextRead) {
  detail::StepReader steps(MadeUpRun{.steps = 20}.write(run));
  detail::History history(steps.reader(), {});
  Query query{.rank = 0};
  const auto read = steps.read_steps(history, query, 50);
  ASSERT_THAT(query.stop, ::testing::Optional(::testing::Lt(10)));
  EXPECT_EQ(std::ssize(read), *query.stop);
  for (const auto& [step, tensors] : read) EXPECT_EQ(tensors.size(), 11U) << step;
}

TEST_F(Analysis, ARiseOfThousandsOfStepsIsTracedToItsBeginning) {
  const auto plant = [](const std::string& name, int step, unsigned, Floats& values) {
    if (name == "loss") values[0] *= std::pow(1.0005F, static_cast<float>(std::max(step - 500, 0)));
  };
  const Diagnosis found =
      diagnose(MadeUpRun{.plant = plant, .layers = {}, .steps = 1800}.write(run));
  ASSERT_THAT(changed_names(found), ElementsAre("loss"));
  EXPECT_TRUE(found.changed[0].gradual);
  EXPECT_NEAR(static_cast<double>(found.changed[0].step), 550, 70);
}

TEST_F(Analysis, TheOperatorIsNamedUnlessItsValueWasDiscarded) {
  StoredAttempt attempt(run);
  for (int step = 0; step < 4; ++step) {
    attempt.stats("op/a:div", step, {1, step == 1 ? NAN : 1});
    attempt.stats("op/b:log", step, {1, step == 3 ? NAN : 1});
    attempt.stats("act/b", step, {1, step == 3 ? NAN : 1});
  }
  attempt.finish();
  const Diagnosis found = diagnose(Reader(run));
  EXPECT_EQ(std::tuple(found.step, found.module, found.op), std::tuple(3, "b", "log"));
}

TEST_F(Analysis, NoAllClearIsGivenForWhatWasNotSeen) {
  const Diagnosis sparse = diagnose(MadeUpRun{.every = 10}.write(folder / "sparse"));
  EXPECT_EQ(std::tuple(sparse.complete, sparse.has_finding()), std::tuple(false, false));

  StoredAttempt attempt(run);
  attempt.tensor("loss", 0, {1});
  attempt.commit();
  attempt.crash();
  const Diagnosis killed = diagnose(Reader(run));
  EXPECT_TRUE(killed.has_finding());
  EXPECT_THAT(killed.not_captured.at(0), HasSubstr("The last records"));
}

TEST_F(Analysis, AnEarlierAttemptsNanCountsUntilItsStepIsRedone) {
  const auto plant = [](const std::string& name, int step, unsigned, Floats& values) {
    if (step == 5 && name == "act/b") values[0] = NAN;
  };
  std::ignore = MadeUpRun{.plant = plant, .steps = 8}.write(run);
  EXPECT_EQ(diagnose(MadeUpRun{.first = 8, .steps = 10}.write(run)).step, 5);
  const Diagnosis redone = diagnose(MadeUpRun{.first = 4, .steps = 10}.write(run));
  EXPECT_FALSE(redone.first_nonfinite);
  EXPECT_THAT(redone.text(), ::testing::StartsWith("An earlier attempt went non-finite"));
}

TEST_F(Analysis, FingerprintsTellReplicasApartByOneBit) {
  const auto plant = [](const std::string& name, int step, unsigned, Floats& values) {
    if (step == 3 && name == "param/b.weight") values[9] = std::nextafter(values[9], 9.0F);
  };
  MadeUpRun replica{
      .parameters = StoredAs::fingerprint, .rate = [](int) { return 0.0F; }, .steps = 6};
  for (replica.rank = 0; replica.rank < 3; ++replica.rank) {
    replica.plant = nullptr;
    if (replica.rank == 1) replica.plant = plant;
    std::ignore = replica.write(run);
  }
  const auto mismatch = diagnose(Reader(run)).replica_mismatch;
  ASSERT_TRUE(mismatch);
  EXPECT_EQ(std::tuple(mismatch->name, mismatch->step, mismatch->ranks),
            std::tuple("param/b.weight", 3, std::vector{1}));
}

TEST_F(Analysis, DiffNamesWhereMoreThanRoundingEntersFromAnyRecordsAndNames) {
  const auto plant = [](const std::string& name, int, unsigned, Floats& values) {
    if (name.starts_with("act/")) scale(values, name.ends_with('a') ? 1.000001F : 1.01F);
  };
  const Reader a = MadeUpRun{.outputs = StoredAs::whole, .steps = 2}.write(folder / "a");
  for (const StoredAs form : {StoredAs::whole, StoredAs::fingerprint, StoredAs::stats}) {
    const TempFolder own;
    const Reader b =
        MadeUpRun{
            .plant = plant, .outputs = form, .layers = {"m.a", "m.z", "m.b", "m.c"}, .steps = 1}
            .write(own / "b");
    for (const DiffOptions& how :
         {DiffOptions{.patterns = {"act/*"}, .rename = {{"m.*", "*"}}},
          DiffOptions{.patterns = {"act/*"}, .match = DiffOptions::Match::order}}) {
      const Comparison found = diff(a, b, how);
      ASSERT_TRUE(found.suspect);
      EXPECT_EQ(found.suspect->name, "act/b");
      EXPECT_NEAR(found.errors.at(1).relative, 0.01, 0.003);
      EXPECT_EQ(found.errors.at(1).estimated, form != StoredAs::whole);
      EXPECT_THAT(found.only_in_b, ElementsAre("act/m.z"));
      EXPECT_THAT(found.text(), ::testing::ContainsRegex("act/b +[-.e0-9]+  #+  <- suspect"));
      EXPECT_THAT(found.json(), HasSubstr(R"("suspect":{"name":"act/b","step":0})"));
    }
  }
}

TEST_F(Analysis, ARunThatLacksMostOfTheOtherIsAFinding) {
  const Reader whole = MadeUpRun{.steps = 10}.write(folder / "whole");
  EXPECT_THAT(diff(whole, MadeUpRun{.steps = 9}.write(folder / "most")).missing, IsEmpty());
  const Comparison found =
      diff(MadeUpRun{.layers = {"a"}, .steps = 2}.write(folder / "cut"), whole);
  EXPECT_THAT(found.differences, IsEmpty());
  EXPECT_THAT(found.missing,
              ElementsAre("A has only 2 of B's 10 steps.", "A has only 3 of B's 7 names."));
  EXPECT_TRUE(found.has_finding());
}

}  // namespace
}  // namespace tensortap::testing
