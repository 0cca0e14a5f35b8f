// A trainer for the fault tests: each thread logs tensors that follow from its number and the
// step, and keeps its own tally in a file that outlives a kill. It stops after STEPS steps, or
// when its standard input closes. pattern.py holds the same rule.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <iostream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "tensortap/recorder.h"

namespace {

struct Tally {
  std::atomic<std::int64_t> begun;
  std::atomic<std::int64_t> recorded;
  std::atomic<std::int64_t> dropped;
};

constexpr std::array<std::int64_t, 8> sizes{1, 8, 1, 300, 1, 2500, 40, 20000};
std::atomic<bool> stop = false;

void train(tensortap::Recorder& recorder, std::int64_t thread, std::int64_t steps, Tally& tally) {
  const std::string name = "thread/" + std::to_string(thread);
  std::vector<std::int64_t> values(sizes.back());
  for (std::int64_t step = 0; step < steps && !stop; ++step) {
    const std::int64_t size = sizes.at(static_cast<std::size_t>(step + thread) % sizes.size());
    std::iota(values.begin(), values.begin() + size, (thread << 50) + (step << 20));
    ++tally.begun;
    const auto outcome = recorder.log(
        name, {.data = values.data(), .dtype = tensortap::DType::int64, .shape = {&size, 1}}, step);
    ++(outcome == tensortap::Outcome::recorded ? tally.recorded : tally.dropped);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 5) {
    std::cerr << "usage: pattern_trainer RUN TALLY THREADS STEPS CONFIG_JSON\n";
    return 2;
  }
  const int thread_count = std::stoi(arguments[2]);
  const int file = ::open(arguments[1].c_str(), O_RDWR | O_CLOEXEC);
  auto* tallies =
      static_cast<Tally*>(::mmap(nullptr, sizeof(Tally) * static_cast<std::size_t>(thread_count),
                                 PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  try {
    tensortap::Recorder recorder(arguments[0], {},
                                 tensortap::Config().add(tensortap::Value::parse(arguments[4])));
    std::cout << "ready\n" << std::flush;
    std::thread([] {
      char letter = 0;
      stop = ::read(STDIN_FILENO, &letter, 1) >= 0;
    }).detach();
    std::vector<std::jthread> threads;
    threads.reserve(static_cast<std::size_t>(thread_count));
    for (int thread = 0; thread < thread_count; ++thread) {
      threads.emplace_back(train, std::ref(recorder), thread, std::stoll(arguments[3]),
                           std::ref(tallies[thread]));
    }
  } catch (const tensortap::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
