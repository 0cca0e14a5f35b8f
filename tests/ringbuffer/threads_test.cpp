#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <vector>

#include "ringbuffer/test_ring.h"

namespace tensortap::detail::ring {
namespace {

using namespace std::chrono_literals;

// Both sides use one mapping, so that ThreadSanitizer sees them meet.
TEST(Threads, EveryRecordOfEveryProducerArrivesOnceWholeAndInOrder) {
  constexpr std::uint64_t thread_count = 4;
  constexpr std::uint64_t records_each = 5000;
  TestRing ring;
  Producer producer(ring.memory.regions());
  Consumer consumer(ring.memory.regions());
  std::atomic<int> found_full = 0;

  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (std::uint64_t thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, thread] {
      std::mt19937 random(thread);
      for (std::uint64_t number = 0; number < records_each;) {
        const std::uint32_t progress = producer.progress();
        Claim claim =
            producer.try_claim({.last_size = static_cast<std::uint32_t>(random() % 3000)});
        if (!claim) {
          ++found_full;
          producer.wake_consumer();
          producer.wait_for_progress(progress, 1s);
          continue;
        }
        Reservation reservation = reserve_filled(claim, {.thread = thread, .number = number++});
        if (random() % 64 == 0) std::this_thread::sleep_for(50us);  // lets others overtake
        reservation.commit();
      }
    });
  }
  while (found_full == 0) std::this_thread::sleep_for(1ms);

  std::vector<std::uint64_t> next(thread_count);
  std::uint64_t wrong = 0;
  int overtaken = 0;
  for (std::uint64_t count = 0; count < thread_count * records_each;) {
    const std::uint32_t doorbell = consumer.doorbell();
    if (const auto entry = consumer.next()) {
      const Stamp stamp = stamp_of(*entry);
      if (!is_intact(*entry) || stamp.number != next.at(stamp.thread)++) ++wrong;
      if (++count % 8 == 0) consumer.release();
    } else {
      if (consumer.claimed() > consumer.position() + 1) ++overtaken;
      consumer.release();
      consumer.sleep(doorbell, 100us);
    }
  }
  EXPECT_EQ(wrong, 0U);
  EXPECT_EQ(next, std::vector(thread_count, records_each));
  EXPECT_GT(overtaken, 0);
}

TEST(Threads, OneRecordWakesAConsumerThatSleepsWhileEmpty) {
  const TestRing ring;
  const Regions& regions = ring.memory.regions();
  Producer producer(regions);
  Consumer consumer(regions);
  const std::uint32_t doorbell = consumer.doorbell();
  std::thread sleeper([&] { consumer.sleep_while_empty(doorbell, 1h); });
  while (regions.header->alarm != Alarm::any_claim) std::this_thread::yield();
  EXPECT_TRUE(push(producer, {}, 8));
  sleeper.join();

  // Neither does it fall asleep with that record waiting, nor does the next one ring for it.
  const std::uint32_t rung = consumer.doorbell();
  consumer.sleep_while_empty(rung, 1h);
  EXPECT_TRUE(push(producer, {}, 8));
  EXPECT_EQ(consumer.doorbell(), rung);
}

}  // namespace
}  // namespace tensortap::detail::ring
