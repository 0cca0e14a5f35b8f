#include <string>

#include "capture/recording.h"
#include "tensortap/capture/engine.h"
#include "tensortap/core/payload.h"

namespace tensortap::testing {
namespace {

struct NameLimit : Recording {};

TEST_F(NameLimit, ANamePastItIsDroppedAndCountedAndEarlierOnesGoOn) {
  Recorder recorder = open({StatsListener("act/*")});
  detail::Router& router = detail::engine_of(recorder)->router();
  for (std::size_t number = 0; number < detail::max_names; ++number) {
    router.site("act/" + std::to_string(number));
  }
  const double value = 1;
  {
    const Scope step = recorder.step(0);
    EXPECT_EQ(recorder.log("new", value), Outcome::dropped);
    EXPECT_EQ(recorder.record("act/new", {.data = &value, .dtype = DType::float64}),
              Outcome::dropped);
    for (const char* hooked : {"act/hooked", "unselected"}) {
      EXPECT_EQ(router.site(hooked), nullptr);
      detail::engine_of(recorder)->taker().skip_past_limit(hooked);
    }
    EXPECT_EQ(recorder.record("act/7", {.data = &value, .dtype = DType::float64}),
              Outcome::recorded);
  }
  recorder.close();
  const Status status = reader().status();
  EXPECT_EQ(status.attempted, 4U);
  EXPECT_EQ(status.stored, 1U);
  EXPECT_EQ(status.losses.at("too_many_names"), 3U);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(contains(warnings.front(), "1,000,000 names"));
}

}  // namespace
}  // namespace tensortap::testing
