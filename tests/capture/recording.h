#pragma once

#include <gtest/gtest.h>

#include <mutex>
#include <numeric>
#include <string>
#include <vector>

#include "support/temp_folder.h"
#include "tensortap/reader.h"
#include "tensortap/recorder.h"

namespace tensortap::testing {

/// A vector of numbers that passes for a one-dimensional tensor.
template <Element T>
struct Values {
  explicit Values(std::vector<T> values)
      : data(std::move(values)), size(static_cast<std::int64_t>(data.size())) {}

  [[nodiscard]] TensorView view() const {
    return {.data = data.data(), .dtype = dtype_of<T>(), .shape = {&size, 1}};
  }

  std::vector<T> data;
  std::int64_t size;
};

inline Values<std::int64_t> counting_from(std::int64_t first, std::size_t count) {
  std::vector<std::int64_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return Values(std::move(values));
}

template <Element T>
std::vector<T> values_of(const std::optional<Record>& record) {
  const auto values = record.value().values<T>();
  return {values.begin(), values.end()};
}

/// A folder for a run, with a real writer behind each Recorder, and the warnings that they gave.
struct Recording : ::testing::Test {
  Recorder open(const Listeners& listeners = {}, const Config& config = {}) {
    Config small{{"ring.size", "256KiB"}, {"store.min_free", 0}};
    for (const Config::Layer& layer : config.layers()) small.add(std::get<Value>(layer));
    return Recorder(run, listeners, small, {.warn = [this](std::string_view message) {
                      const std::scoped_lock lock(mutex);
                      warnings.emplace_back(message);
                    }});
  }

  [[nodiscard]] Reader reader() const { return Reader(run); }

  TempFolder folder;
  std::filesystem::path run = folder / "run";
  std::mutex mutex;
  std::vector<std::string> warnings;
};

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

using Names = std::vector<std::string>;
using Steps = std::vector<std::int64_t>;

}  // namespace tensortap::testing
