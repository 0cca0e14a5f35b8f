#include "flight/flight_recorder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "alerts/alerter.h"
#include "support/stored_attempt.h"
#include "support/temp_folder.h"
#include "tensortap/reader.h"

namespace tensortap::writer {
namespace {

using namespace detail;
using ::testing::ElementsAre;

ring::Memory unnamed_ring() {
  const std::string name = "tensortap-test-" + random_token();
  ring::Memory memory = ring::Memory::create(name);
  ring::Memory::remove(name);
  memory.initialise(min_ring_size);
  return memory;
}

/// The writer's parts without its process: a loss and a window of two steps.
class Flight : public ::testing::Test {
 protected:
  void SetUp() override { settings.window_steps_after = 1; }

  /// The writer starts anew before the step `restart_at`.
  void fly(int steps, const std::function<float(int)>& loss, int restart_at = -1) {
    std::optional<Alerter> alerter;
    std::optional<FlightRecorder> flight;
    for (int step = 0; step < steps; ++step) {
      if (step == 0 || step == restart_at) {
        attempt.restart();
        alerter.emplace(attempt.folder(), settings);
        flight.emplace(attempt.folder(), settings, journal);
      }
      const std::vector<float> number{loss(step)};
      Piece whole = attempt.tensor_piece("act/x", step, testing::ramp(8, step));
      whole.series = Series::window;
      whole.window_floor = 2 * static_cast<std::uint64_t>(std::max(step - 2, 0));
      for (const Piece& piece : {whole, attempt.tensor_piece("loss", step, number)}) {
        attempt.append(piece);
        alerter->see(piece.seq, piece);
        flight->note(piece);
      }
      attempt.commit();
      if (!alerter->settle(Alerter::Moment::commit).empty()) flight->note_alerts();
      flight->tend(attempt.writer(), true);
    }
    attempt.writer().seal();
    flight->finish(attempt.writer(), std::nullopt, steps - 1);
  }

  Settings settings;
  testing::TempFolder folder;
  testing::StoredAttempt attempt{folder / "run"};
  ring::Memory memory = unnamed_ring();
  JournalReader journal{memory};
};

TEST_F(Flight, KeepsTheWindowOfEachSpikeAndNothingElse) {
  fly(70, [](int step) { return step == 20 || step == 50 ? 3.0F : 2.0F; });
  const Reader run(folder / "run");
  EXPECT_THAT(run.steps("act/x"), ElementsAre(18, 19, 20, 21, 48, 49, 50, 51));
  ASSERT_EQ(run.triggers().size(), 2U);
  EXPECT_EQ(run.triggers()[1].reason, run.alerts().at(1).message);
  EXPECT_THAT(run.load("act/x", 50)->values<float>(),
              ::testing::ElementsAreArray(testing::ramp(8, 50)));
}

TEST_F(Flight, AWriterThatRestartsAfterTheSpikeStillKeepsItOnce) {
  fly(40, [](int step) { return step == 20 ? 3.0F : 2.0F; }, 21);
  const Reader run(folder / "run");
  EXPECT_THAT(run.steps("act/x"), ::testing::IsSupersetOf({18, 19, 20, 21}));
  EXPECT_LT(run.steps("act/x").back(), 25);
  EXPECT_EQ(run.triggers().size(), 1U);
}

}  // namespace
}  // namespace tensortap::writer
