#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "ringbuffer/test_ring.h"

namespace tensortap::detail::ring {
namespace {

/// A child that makes a ring, runs `work` on it and then stops, as under a debugger.
template <typename Work>
pid_t start_producer(const std::string& name, Work work) {
  const pid_t child = ::fork();
  if (child == 0) {
    Memory memory = Memory::create(name);
    memory.initialise(64 << 10);
    Producer producer(memory.regions());
    work(producer);
    ::_exit(1);
  }
  ::waitpid(child, nullptr, WUNTRACED);
  return child;
}

void kill_child(pid_t child) {
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST(Processes, WhatADeadProducerCommittedIsFoundBehindWhatItDidNot) {
  const std::string name = unique_ring_name();
  const pid_t child = start_producer(name, [](Producer& producer) {
    const Claim never_written = producer.try_claim({.last_size = 500});
    Claim claim = producer.try_claim({.last_size = 500});
    const Reservation never_committed = reserve_filled(claim, {.number = 1});
    push(producer, {.number = 2}, 500);
    ::kill(::getpid(), SIGSTOP);
  });
  Memory memory = Memory::open(name);
  Memory::remove(name);
  ASSERT_TRUE(memory.attach());
  Consumer consumer(memory.regions());
  EXPECT_TRUE(memory.producer_alive()) << "stopped is not dead";
  kill_child(child);
  EXPECT_FALSE(memory.producer_alive());

  EXPECT_FALSE(consumer.next());
  EXPECT_EQ(consumer.next_even_if_unfinished().value().state, State::unwritten);
  const Entry reserved = consumer.next_even_if_unfinished().value();
  EXPECT_EQ(reserved.state, State::reserved);
  EXPECT_EQ(stamp_of(reserved).number, 1U);
  const Entry committed = consumer.next_even_if_unfinished().value();
  EXPECT_EQ(committed.payload.size(), 500U);
  EXPECT_TRUE(is_intact(committed));
  EXPECT_FALSE(consumer.next_even_if_unfinished());

  consumer.release();
  EXPECT_EQ(Consumer(memory.regions()).position(), 0U) << "a successor must see them too";
}

TEST(Processes, OnlyItsUserCanOpenARing) {
  const TestRing ring;
  struct stat status{};
  ASSERT_EQ(::stat(("/dev/shm/" + ring.name).c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777U, 0600U);
  EXPECT_GE(status.st_blocks * 512, status.st_size) << "a hole could raise SIGBUS";
}

TEST(Processes, ARingHasOneConsumerEvenAfterItsNameIsGone) {
  const TestRing ring;
  Memory::remove(ring.name);
  Memory second = Memory::adopt(::dup(ring.memory.fd()));
  {
    Memory first = Memory::adopt(::dup(ring.memory.fd()));
    EXPECT_TRUE(first.lock_as_consumer());
    EXPECT_FALSE(second.lock_as_consumer());
  }
  EXPECT_TRUE(second.lock_as_consumer());
  EXPECT_TRUE(second.attach());
}

TEST(Processes, AnotherVersionOrADamagedHeaderIsRefused) {
  const TestRing ring;
  Header& header = *ring.memory.regions().header;
  ++header.version;
  EXPECT_THROW(static_cast<void>(Memory::open(ring.name).attach()), std::runtime_error);
  --header.version;
  header.arena_units *= 1000;
  EXPECT_THROW(static_cast<void>(Memory::open(ring.name).attach()), std::runtime_error);
}

}  // namespace
}  // namespace tensortap::detail::ring
