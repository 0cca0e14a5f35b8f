#include "gpu/cuda/parcel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <deque>
#include <mutex>
#include <new>

#include "gpu/cuda/gpu.h"

namespace tensortap::detail::gpu {
namespace {

constexpr std::size_t least_pinned = std::size_t{1} << 20U;

bool has_arrived(Receipt& receipt) noexcept {
  return std::atomic_ref(receipt.arrived).load(std::memory_order_acquire) != 0;
}

/// A Receipt, and room for a power of two of bytes.
class ParcelPool {
 public:
  static ParcelPool& instance() {
    static auto* const pool = new ParcelPool;  // a device may write to it until the process ends
    return *pool;
  }

  Receipt* take(const Driver& driver, std::size_t size_class) {
    const std::scoped_lock lock(mutex_);
    std::deque<Returned>& returned = returned_.at(size_class);
    if (!returned.empty()) {
      const Returned oldest = returned.front();
      returned.pop_front();
      if (!oldest.sent || has_arrived(*oldest.receipt)) return oldest.receipt;
      returned.push_back(oldest);
    }
    const std::size_t size = sizeof(Receipt) + (std::size_t{1} << size_class);
    if (size > least_pinned / 4) return new (pin(driver, size)) Receipt;
    if (size > left_) {
      next_ = pin(driver, least_pinned);
      left_ = least_pinned;
    }
    left_ -= size;
    return new (next_ + left_) Receipt;
  }

  /// Reads none of the memory, which a forked child does not have.
  void give_back(Receipt* receipt, std::size_t size_class, bool sent) noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      returned_[size_class].push_back({receipt, sent});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is only not reused
    }
  }

 private:
  struct Returned {
    Receipt* receipt;
    bool sent;
  };

  static std::byte* pin(const Driver& driver, std::size_t size) {
    const OutsideCaptures outside(driver);
    void* memory = nullptr;
    driver.check(driver.host_allocate(&memory, size, Driver::portable_and_mapped),
                 "pin host memory");
    return static_cast<std::byte*>(memory);
  }

  std::mutex mutex_;
  std::array<std::deque<Returned>, 40> returned_;
  std::byte* next_ = nullptr;
  std::size_t left_ = 0;
};

}  // namespace

Parcel::Parcel(const Gpu& gpu, std::size_t size)
    : gpu_(gpu),
      size_class_(static_cast<std::size_t>(std::bit_width(std::max(size, sizeof(Sums)) - 1))),
      receipt_(ParcelPool::instance().take(gpu.driver(), size_class_)) {
  *receipt_ = {};
}

Parcel::~Parcel() { ParcelPool::instance().give_back(receipt_, size_class_, sent_); }

Delivery Parcel::delivery() const noexcept {
  if (!sent_) return Delivery::failed;
  const bool failed = gpu_.has_failed();  // first, so that all it wrote before is seen
  if (has_arrived(*receipt_)) return Delivery::arrived;
  return failed ? Delivery::failed : Delivery::under_way;
}

}  // namespace tensortap::detail::gpu
