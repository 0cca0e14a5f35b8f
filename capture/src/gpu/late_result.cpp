#include "gpu/late_result.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <utility>

#include "tensortap/core/float_mode.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/stats.h"

namespace tensortap::detail {
namespace {

using gpu::Delivery;

class LateNorm final : public LateResult {
 public:
  LateNorm(std::vector<Late> parts, long double squares)
      : parts_(std::move(parts)), squares_(squares) {}

  [[nodiscard]] std::size_t most_bytes() const override { return sizeof norm_; }
  [[nodiscard]] Delivery delivery() const noexcept override {
    for (const Late& part : parts_) {
      if (const Delivery found = part->delivery(); found != Delivery::arrived) return found;
    }
    return Delivery::arrived;
  }
  std::span<const std::byte> bytes() override {
    long double squares = squares_;
    for (const Late& part : parts_) {
      Stats stats;
      std::memcpy(&stats, part->bytes().data(), sizeof stats);
      const long double norm = norm_of(stats);
      squares += norm * norm;
    }
    norm_ = static_cast<double>(std::sqrt(squares));
    return std::as_bytes(std::span(&norm_, 1));
  }

 private:
  std::vector<Late> parts_;
  long double squares_;
  double norm_ = 0;
};

class LateCopy final : public LateResult {
 public:
  LateCopy(std::shared_ptr<gpu::Parcel> parcel, std::span<const std::byte> bytes)
      : parcel_(std::move(parcel)), bytes_(bytes) {}

  [[nodiscard]] std::size_t most_bytes() const override { return bytes_.size(); }
  [[nodiscard]] Delivery delivery() const noexcept override { return parcel_->delivery(); }
  std::span<const std::byte> bytes() override { return bytes_; }

 private:
  std::shared_ptr<gpu::Parcel> parcel_;
  std::span<const std::byte> bytes_;
};

Stats stats_of_row(const TorchOpsRow& row) noexcept {
  const auto whole = [](double number) { return static_cast<std::uint64_t>(number); };
  Stats stats{.count = whole(row.count),
              .nan = whole(row.nan),
              .posinf = whole(row.posinf),
              .neginf = whole(row.neginf),
              .zero = whole(row.zero)};
  const double finite = row.count - row.nan - row.posinf - row.neginf;
  if (finite <= 0) return stats;
  stats.min = row.min;
  stats.max = row.max;
  // Takes the copies of `max` out again: Chan's update, solved for one of its sides.
  const double ratio = row.count / finite;
  const double gap = row.mean * ratio;
  const double variance = (row.std * row.std * ratio) - (gap * gap * (1 - (1 / ratio)));
  const double mean = ((row.max / row.unit) + gap) * row.unit;
  stats.mean = std::min(std::max(mean, row.min), row.max);
  stats.std = std::min(std::sqrt(std::max(variance, 0.0)) * row.unit, stats.absmax());
  return stats;
}

class LateTorchOps final : public LateResult {
 public:
  explicit LateTorchOps(std::vector<TorchOpsRow*> rows) : rows_(std::move(rows)) {}
  LateTorchOps(const LateTorchOps&) = delete;
  LateTorchOps& operator=(const LateTorchOps&) = delete;
  ~LateTorchOps() override {
    for (TorchOpsRow* row : rows_) std::atomic_ref(row->released).store(1);
  }

  [[nodiscard]] std::size_t most_bytes() const override { return sizeof stats_; }
  [[nodiscard]] Delivery delivery() const noexcept override {
    if (rows_.empty()) return Delivery::failed;
    const auto has_arrived = [](TorchOpsRow* row) { return std::atomic_ref(row->arrived) != 0; };
    return std::ranges::all_of(rows_, has_arrived) ? Delivery::arrived : Delivery::under_way;
  }
  std::span<const std::byte> bytes() override {
    const DefaultFloatMode mode;
    stats_ = {};
    for (const TorchOpsRow* row : rows_) stats_.merge(stats_of_row(*row));
    return std::as_bytes(std::span(&stats_, 1));
  }

 private:
  std::vector<TorchOpsRow*> rows_;
  Stats stats_;
};

}  // namespace

Late late_norm(std::vector<Late> parts, long double squares) {
  return std::make_shared<LateNorm>(std::move(parts), squares);
}

Late late_copy(std::shared_ptr<gpu::Parcel> parcel, std::span<const std::byte> bytes) {
  return std::make_shared<LateCopy>(std::move(parcel), bytes);
}

Late late_torch_ops(std::vector<TorchOpsRow*> rows) {
  return std::make_shared<LateTorchOps>(std::move(rows));
}

}  // namespace tensortap::detail
