#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "ringbuffer/test_ring.h"

namespace tensortap::detail::ring {
namespace {

struct Protocol : ::testing::Test {
  TestRing ring;
  const Regions& regions = ring.memory.regions();
  Producer producer{regions};
  Consumer consumer{regions};

  /// Random pushes and pops beside a queue. Returns the bytes that passed.
  std::uint64_t compare_with_a_queue(int operations) {
    std::mt19937 random(7);
    std::deque<std::pair<std::uint64_t, std::uint32_t>> expected;
    std::uint64_t number = 0;
    std::uint64_t bytes = 0;
    int refusals = 0;
    for (int operation = 0; operation < operations; ++operation) {
      if (random() % 100 < 55) {
        const std::uint32_t size = random() % 3 == 0 ? random() % 9000 : random() % 130;
        if (push(producer, {.number = number}, size)) {
          expected.emplace_back(number++, size);
        } else {
          ++refusals;
        }
      } else if (const auto entry = consumer.next()) {
        EXPECT_EQ(
            std::pair(stamp_of(*entry).number, static_cast<std::uint32_t>(entry->payload.size())),
            expected.front());
        EXPECT_TRUE(is_intact(*entry));
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(entry->payload.data()) % 64, 0U);
        bytes += entry->payload.size();
        expected.pop_front();
        if (random() % 4 == 0) consumer.release();
      } else {
        EXPECT_TRUE(expected.empty());
        consumer.release();
      }
    }
    EXPECT_GT(refusals, 0);
    return bytes;
  }
};

TEST_F(Protocol, BehavesLikeAQueueOverManyLaps) {
  EXPECT_GT(compare_with_a_queue(20000), 100 * producer.arena_size());
}

TEST_F(Protocol, PositionsGoOnPastThirtyTwoBits) {
  constexpr std::uint64_t start = (std::uint64_t{1} << 32U) - 100;
  regions.header->released = start;
  regions.header->tail = regions.header->head = Cursor{static_cast<std::uint32_t>(start), 0};
  consumer.rewind();
  compare_with_a_queue(2000);
  consumer.release();
  EXPECT_GT(consumer.position(), std::uint64_t{1} << 32U);
  EXPECT_EQ(Consumer(regions).position(), consumer.position());
}

TEST_F(Protocol, IsFullExactlyWhenTheArenaIs) {
  std::uint64_t count = 0;
  while (push(producer, {}, 4096)) ++count;
  EXPECT_EQ(count, producer.arena_size() / 4096);
  EXPECT_EQ(consumer.fill(), 1.0);
  ASSERT_TRUE(consumer.next());
  EXPECT_FALSE(push(producer, {}, 1)) << "reading alone must free nothing";
  consumer.release();
  EXPECT_TRUE(push(producer, {}, 4096));
}

TEST_F(Protocol, IsFullWhenTheDescriptorsRunOut) {
  std::uint64_t count = 0;
  while (push(producer, {}, 0)) ++count;
  EXPECT_EQ(count, regions.slot_count);
}

TEST_F(Protocol, CommitsOutOfOrderAreConsumedInOrder) {
  Claim first = producer.try_claim({.last_size = 10});
  Reservation late = reserve_filled(first, {.number = 1});
  ASSERT_TRUE(push(producer, {.number = 2}, 10));
  EXPECT_FALSE(consumer.next());
  late.commit();
  EXPECT_EQ(stamp_of(consumer.next().value()).number, 1U);
  EXPECT_EQ(stamp_of(consumer.next().value()).number, 2U);
}

TEST_F(Protocol, WhatIsLetGoUncommittedIsAborted) {
  {
    Claim claim = producer.try_claim({.last_size = 10, .count = 3, .size = 100});
    reserve_filled(claim, {}).commit();
    const Reservation unfinished = reserve_filled(claim, {});
  }
  EXPECT_EQ(consumer.next().value().state, State::committed);
  EXPECT_EQ(consumer.next().value().state, State::aborted);
  EXPECT_EQ(consumer.next().value().state, State::aborted);
  consumer.release();
  EXPECT_EQ(consumer.fill(), 0.0);
}

TEST_F(Protocol, ARequestIsClaimedWholeOrNotAtAll) {
  const auto pages = static_cast<std::uint32_t>(producer.arena_size() / 4096);
  EXPECT_FALSE(producer.try_claim({.last_size = 4096, .count = pages + 1, .size = 4096}));
  EXPECT_EQ(consumer.claimed(), 0U);
  EXPECT_TRUE(producer.try_claim({.last_size = 4096, .count = pages, .size = 4096}));
  EXPECT_EQ(consumer.claimed(), pages);
}

TEST_F(Protocol, AThreadThatHoldsAReservationCanOutwaitAFullRing) {
  Claim claim = producer.try_claim({.last_size = 64});
  Reservation held = reserve_filled(claim, {});
  while (push(producer, {}, 4096)) {
  }
  const std::uint32_t progress = producer.progress();
  producer.wait_for_progress(progress, std::chrono::milliseconds(1));
  EXPECT_EQ(producer.progress(), progress);
  held.commit();
  while (consumer.next()) {
  }
  consumer.release();
  EXPECT_NE(producer.progress(), progress);
  EXPECT_TRUE(push(producer, {}, 4096));
}

TEST_F(Protocol, ANewConsumerStartsAtWhatWasReleased) {
  for (std::uint64_t number = 0; number < 3; ++number) push(producer, {.number = number}, 8);
  consumer.next();
  consumer.release();
  consumer.next();
  // As if killed between the two stores of its next release.
  regions.header->released = 2;
  const auto entry = Consumer(regions).next();
  EXPECT_EQ(entry.value().position, 1U);
  EXPECT_EQ(stamp_of(*entry).number, 1U);
}

TEST_F(Protocol, ADescriptorThatPointsOutsideTheArenaIsAborted) {
  for (int count = 0; count < 3; ++count) push(producer, {}, 8);
  regions.slot(0).size = UINT32_MAX;
  regions.slot(1).end = UINT32_MAX;
  EXPECT_EQ(consumer.next().value().state, State::aborted);
  EXPECT_EQ(consumer.next().value().state, State::aborted);
  EXPECT_EQ(consumer.next().value().state, State::committed);
}

}  // namespace
}  // namespace tensortap::detail::ring
