#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "gpu/late_result.h"
#include "gpu/ring_pin.h"
#include "routing/budget.h"
#include "transport/sender.h"

namespace tensortap::detail {

/// The records that wait for a device. Each has its `seq` and its room in the ring from the moment
/// at which a host tensor's would have been sent, so the ring stays in execution order, and a kill
/// leaves its name behind. It is committed when a later call finds that it has arrived.
///
/// Any thread may call it, and only `close` waits for a device.
class DeviceQueue {
 public:
  DeviceQueue(Sender& sender, ring::Memory& memory, Warnings& warnings);

  Outcome send(Site& site, Message& message, const Late& result, FullPolicy policy) noexcept;
  /// The device of `tensor` is ready, and can read it.
  Outcome send_copy(Site& site, Message& message, const DeviceTensor& tensor,
                    FullPolicy policy) noexcept;
  /// Charges the device's time for `parcel` to whoever pays for this thread's time now.
  void meter(const std::shared_ptr<gpu::Parcel>& parcel);

  /// Runs `call`. If that throws, it warns once and returns false.
  template <typename Call>
  bool attempt(const Call& call) noexcept {
    try {
      call();
      return true;
    } catch (const std::exception& error) {
      warn_of_failure(error.what());
      return false;
    }
  }

  /// One load.
  [[nodiscard]] bool busy() const noexcept { return busy_.load(std::memory_order_relaxed); }
  /// Commits what has arrived, up to the first record that has not. Calls nothing of CUDA's.
  void poll() noexcept {
    if (busy()) collect(false);
  }
  /// Waits for the devices, or for no `patience` calls nothing of theirs, and drops what is left.
  void close(std::optional<std::chrono::nanoseconds> patience) noexcept;

 private:
  /// One record or fragment.
  struct Waiting {
    Site* site;
    wire::Label label;
    Room room;
    Late result;
    std::uint64_t offset = 0;         ///< of the room's part in the result's bytes
    std::shared_ptr<bool> spoiled{};  ///< shared by a record's fragments
  };
  struct Metered {
    std::shared_ptr<gpu::Parcel> parcel;
    Budget::Payer payer;
  };

  /// `start(room)` gives a room its result, and the offset in that.
  template <typename Start>
  Outcome send_rooms(Site& site, Message& message, std::uint64_t size, FullPolicy policy,
                     const Start& start) noexcept;
  /// When `closing`, what has not arrived is dropped. Returns whether there was any such.
  bool collect(bool closing) noexcept;
  void finish(Waiting& waiting, bool arrived) noexcept;
  void charge(const Metered& metered);
  void warn_of_failure(std::string_view cause) noexcept;

  Sender& sender_;
  Warnings& warnings_;
  RingPin pin_;
  std::atomic<bool> busy_ = false;

  std::mutex mutex_;
  bool closed_ = false;
  std::deque<Waiting> waiting_;
  std::deque<Metered> metered_;
  std::map<const gpu::Gpu*, std::uint64_t> charged_until_;
};

}  // namespace tensortap::detail
