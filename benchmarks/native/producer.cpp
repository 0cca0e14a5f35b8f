// Records one tensor over and over through the public Recorder, and times that and its limits.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <latch>
#include <memory>
#include <optional>
#include <random>
#include <thread>

#include "commands.h"
#include "tensortap/recorder.h"

namespace tensortap::bench {
namespace {

constexpr std::size_t cold_size = std::size_t{256} << 20U;

/// Shared memory with every page present, like a ring's.
class Mapping {
 public:
  explicit Mapping(std::size_t size)
      : size_(size),
        data_(::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) {
    if (data_ == MAP_FAILED) throw std::runtime_error("cannot map memory");
    std::memset(data_, 0, size);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { ::munmap(data_, size_); }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  std::size_t size_;
  void* data_;
};

void require_recorded(Outcome outcome) {
  if (outcome != Outcome::recorded) throw std::runtime_error(std::string(describe(outcome)));
}

class Producer {
 public:
  void load(const std::filesystem::path& path, const std::string& dtype) {
    static const std::map<std::string, DType> dtypes{
        {"float32", DType::float32}, {"bfloat16", DType::bfloat16}, {"float16", DType::float16}};
    size_ = std::filesystem::file_size(path);
    source_.emplace(size_);
    std::ifstream file(path, std::ios::binary);
    read_exactly(file, source_->data(), size_);
    extent_ = static_cast<std::int64_t>(size_ / element_size(dtypes.at(dtype)));
    view_ = {.data = source_->data(), .dtype = dtypes.at(dtype), .shape = {&extent_, 1}};
  }

  /// The first name is recorded at each step, and the others at every `period`th.
  void open(const std::string& path, const std::string& kind, std::int64_t names,
            std::int64_t period) {
    const Value listener{{"type", kind}, {"patterns", "*"}};
    recorder_.emplace(path, Listeners{}, Config{{"listeners", listener}});
    stamped_ = kind == "tensor";
    step_ = 0;
    period_ = period;
    names_.clear();
    for (std::int64_t i = 0; i < names; ++i) names_.push_back("act/layer." + std::to_string(i));
  }

  void close() { recorder_.reset(); }

  double record(std::int64_t steps) {
    const auto start = Clock::now();
    each_record(steps,
                [&](const std::string& name) { require_recorded(recorder_->record(name, view_)); });
    return seconds_since(start);
  }

  double flush() {
    const auto start = Clock::now();
    if (!recorder_.value().flush()) throw std::runtime_error("the writer cannot store");
    return seconds_since(start);
  }

  /// The median and the 99.9th percentile of single calls, each with one clock read in it.
  Reply time_each_call(std::int64_t steps) {
    std::vector<double> times(static_cast<std::size_t>(steps) * names_.size());
    auto next = times.begin();
    each_record(steps, [&](const std::string& name) {
      const auto start = Clock::now();
      const Outcome outcome = recorder_->record(name, view_);
      *next++ = seconds_since(start);
      require_recorded(outcome);
    });
    std::ranges::sort(times);
    return {times[times.size() / 2], times[times.size() * 999 / 1000]};
  }

  /// Computes for a random time between records, so that they meet every phase of the writer.
  void record_paced(std::int64_t steps, std::int64_t mean_microseconds) {
    std::uniform_int_distribution<std::int64_t> pause(0, 2 * mean_microseconds);
    each_record(steps, [&](const std::string& name) {
      const auto due = Clock::now() + std::chrono::microseconds(pause(random_));
      while (Clock::now() < due) {
      }
      require_recorded(recorder_->record(name, view_));
    });
  }

  /// The threads share out the names, and each logs its own at every step.
  double log_from_threads(std::int64_t steps, std::size_t count) {
    std::latch ready(static_cast<std::ptrdiff_t>(count));
    const auto log_share = [&](std::size_t first) {
      std::vector<std::byte> own(source_->data(), source_->data() + size_);
      TensorView view = view_;
      view.data = own.data();
      ready.arrive_and_wait();
      for (std::int64_t step = step_; step < step_ + steps; ++step) {
        for (std::size_t name = first; name < names_.size(); name += count) {
          stamp(own.data(), step, name);
          recorder_->log(names_[name], view, step);  // a loss shows in the run's status
        }
      }
    };
    const auto start = Clock::now();
    {
      std::vector<std::jthread> threads;
      threads.reserve(count);
      for (std::size_t i = 0; i < count; ++i) threads.emplace_back(log_share, i);
    }
    step_ += steps;
    return seconds_since(start);
  }

  /// Goes round a mapping that is larger than the caches.
  double copy_to_cold_memory(std::int64_t count) {
    if (!cold_) cold_.emplace(cold_size);
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < count; ++i, cold_offset_ += size_) {
      if (cold_offset_ + size_ > cold_size) cold_offset_ = 0;
      std::memcpy(cold_->data() + cold_offset_, source_->data(), size_);
    }
    return seconds_since(start);
  }

 private:
  /// A whole tensor's first value says which record it is, so that a mix-up fails the check.
  void stamp(std::byte* data, std::int64_t step, std::size_t name) const {
    const auto mark = static_cast<float>((step * 7 + static_cast<std::int64_t>(name)) % 1'000'003);
    if (stamped_) std::memcpy(data, &mark, sizeof(mark));
  }

  template <typename Action>
  void each_record(std::int64_t steps, Action action) {
    for (const std::int64_t end = step_ + steps; step_ < end; ++step_) {
      const Scope scope = recorder_.value().step(step_);
      const std::size_t due = step_ % period_ == 0 ? names_.size() : 1;
      for (std::size_t name = 0; name < due; ++name) {
        stamp(source_->data(), step_, name);
        action(names_[name]);
      }
    }
  }

  std::optional<Mapping> source_;
  std::size_t size_ = 0;
  std::int64_t extent_ = 0;
  TensorView view_;

  std::optional<Recorder> recorder_;
  std::vector<std::string> names_;
  std::int64_t step_ = 0;
  std::int64_t period_ = 1;
  bool stamped_ = false;

  std::optional<Mapping> cold_;
  std::size_t cold_offset_ = 0;
  std::mt19937 random_;
};

double seconds_per_clock_read(std::int64_t count) {
  const auto start = Clock::now();
  for (std::int64_t i = 1; i < count; ++i) (void)Clock::now();
  return seconds_since(start) / static_cast<double>(count);
}

}  // namespace
}  // namespace tensortap::bench

int main() {
  using namespace tensortap::bench;
  Producer producer;
  Commands commands;
  commands["load"] = [&](Arguments& given) {
    const std::string path = given.text();
    producer.load(path, given.text());
    return Reply{};
  };
  commands["open"] = [&](Arguments& given) {
    const std::string path = given.text();
    const std::string kind = given.text();
    const std::int64_t names = given.number();
    producer.open(path, kind, names, given.number());
    return Reply{};
  };
  commands["close"] = [&](Arguments&) {
    producer.close();
    return Reply{};
  };
  commands["paced"] = [&](Arguments& given) {
    const std::int64_t steps = given.number();
    producer.record_paced(steps, given.number());
    return Reply{};
  };
  commands["threads"] = [&](Arguments& given) {
    const std::int64_t steps = given.number();
    return Reply{producer.log_from_threads(steps, static_cast<std::size_t>(given.number()))};
  };
  commands["record"] = [&](Arguments& given) { return Reply{producer.record(given.number())}; };
  commands["flush"] = [&](Arguments&) { return Reply{producer.flush()}; };
  commands["each"] = [&](Arguments& given) { return producer.time_each_call(given.number()); };
  commands["memcpy"] = [&](Arguments& given) {
    return Reply{producer.copy_to_cold_memory(given.number())};
  };
  commands["clock"] = [](Arguments& given) {
    return Reply{seconds_per_clock_read(given.number())};
  };
  return serve(commands);
}
