#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <random>
#include <stdexcept>
#include <vector>

#include "tensortap/capture/device.h"
#include "tensortap/stats.h"

namespace tensortap::testing {

/// A GPU whose copies spoil their target at once and fill it late, in any order, when it runs.
struct LateGpu {
  struct Copy {
    std::vector<std::byte> source;
    std::vector<std::byte> staging;
    std::span<std::byte> target;
    bool done = false;
    bool fails = false;
  };

  class Event final : public detail::Transfer {
   public:
    Event(LateGpu& gpu, std::shared_ptr<Copy> copy) : gpu_(gpu), copy_(std::move(copy)) {}

    std::optional<std::span<const std::byte>> arrived() override {
      const std::scoped_lock lock(gpu_.mutex);
      EXPECT_FALSE(gpu_.capturing);
      if (gpu_.runs && gpu_.random() % 3 == 0) gpu_.complete_one();
      if (copy_->done && copy_->fails) throw std::runtime_error("an illegal access\nand a trace");
      return copy_->done ? std::optional<std::span<const std::byte>>(copy_->target) : std::nullopt;
    }

   private:
    LateGpu& gpu_;
    std::shared_ptr<Copy> copy_;
  };

  std::unique_ptr<detail::Transfer> start(std::span<const std::byte> source, std::byte* direct) {
    const std::scoped_lock lock(mutex);
    EXPECT_FALSE(capturing);
    const auto copy = std::make_shared<Copy>();
    copy->source.assign(source.begin(), source.end());
    if (direct == nullptr) {
      copy->staging.resize(source.size());
    } else {
      EXPECT_TRUE(direct >= pinned.data() &&
                  direct + source.size() <= std::to_address(pinned.end()));
      ++direct_copies;
    }
    copy->target = {direct != nullptr ? direct : copy->staging.data(), source.size()};
    std::memset(copy->target.data(), 0xA5, source.size());
    copy->fails = copies++ == failing_copy;
    under_way.push_back(copy);
    return std::make_unique<Event>(*this, copy);
  }

  void complete_one() {
    if (under_way.empty()) return;
    const auto chosen = under_way.begin() + static_cast<long>(random() % under_way.size());
    overtakings += chosen != under_way.begin() ? 1 : 0;
    Copy& copy = **chosen;
    std::memcpy(copy.target.data(), copy.source.data(), copy.source.size());
    copy.done = true;
    under_way.erase(chosen);
  }

  // What a test sets.
  bool runs = true;
  bool capturing = false;
  bool pins = true;
  bool has_memory = true;
  int failing_copy = -1;

  std::mutex mutex;
  std::minstd_rand random{1};
  std::vector<std::shared_ptr<Copy>> under_way;
  std::span<std::byte> pinned;
  int copies = 0, direct_copies = 0, fetches = 0, overtakings = 0;
  std::size_t rows_fetched = 0;
};

struct LateSummaries final : detail::DeviceSummaries {
  explicit LateSummaries(std::uint64_t made_on) : DeviceSummaries(1), stream(made_on) {}
  std::uint64_t stream;
  detail::Summary row{};
};

class LateStream final : public detail::CopyEngine {
 public:
  LateStream(LateGpu& gpu, std::uint64_t number) : gpu_(gpu), number_(number) {}

  [[nodiscard]] std::uint64_t stream() const noexcept override { return number_; }
  bool capturing() override { return gpu_.capturing; }
  std::unique_ptr<detail::Transfer> fetch(
      std::span<const detail::DeviceSummaries* const> summaries) override {
    std::vector<detail::Summary> rows;
    for (const auto* each : summaries) {
      const auto& late = dynamic_cast<const LateSummaries&>(*each);
      EXPECT_EQ(late.stream, number_);
      rows.push_back(late.row);
    }
    {
      const std::scoped_lock lock(gpu_.mutex);
      ++gpu_.fetches;
      gpu_.rows_fetched += rows.size();
    }
    return gpu_.start(std::as_bytes(std::span(rows)), nullptr);
  }
  bool pin(std::span<std::byte> memory) override {
    const std::scoped_lock lock(gpu_.mutex);
    if (gpu_.pins) gpu_.pinned = memory;
    return gpu_.pins;
  }
  bool unpin(std::span<std::byte> memory) override {
    EXPECT_TRUE(gpu_.under_way.empty());
    return std::exchange(gpu_.pinned, {}).data() == memory.data();
  }

 private:
  LateGpu& gpu_;
  std::uint64_t number_;
};

/// A row-major tensor on one of its streams.
class LateTensor final : public detail::DeviceTensor {
 public:
  LateTensor(LateGpu& gpu, std::uint64_t stream, const TensorView& view) : gpu_(gpu), view_(view) {
    engine = std::make_shared<LateStream>(gpu, stream);
    dense = true;
    dtype = view.dtype;
    shape = view.shape;
  }

  std::unique_ptr<detail::DeviceSummaries> summarise(bool /*fused*/) override {
    if (!gpu_.has_memory) throw std::runtime_error("out of memory");
    const Stats stats = compute_stats(view_);
    const auto real = [](std::uint64_t count) { return static_cast<double>(count); };
    auto result = std::make_unique<LateSummaries>(engine->stream());
    const double finite = real(stats.count - stats.nan - stats.posinf - stats.neginf);
    result->row = {.nan = real(stats.nan),
                   .posinf = real(stats.posinf),
                   .neginf = real(stats.neginf),
                   .zero = real(stats.zero),
                   .min = stats.min,
                   .max = stats.max,
                   .unit = 1,
                   .mean = stats.mean - stats.max,
                   .std = stats.std,
                   .averaged = finite,
                   .count = real(stats.count)};
    return result;
  }
  std::unique_ptr<detail::Transfer> copy(std::uint64_t offset, std::size_t size,
                                         std::byte* pinned) override {
    if (!gpu_.has_memory) throw std::runtime_error("out of memory");
    return gpu_.start({static_cast<const std::byte*>(view_.data) + offset, size}, pinned);
  }

 private:
  LateGpu& gpu_;
  TensorView view_;
};

}  // namespace tensortap::testing
