#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gpu/late_stats.h"
#include "gpu/ring_pin.h"
#include "tensortap/capture/device.h"
#include "transport/sender.h"

namespace tensortap::detail {

/// The records that wait for a device. Each has its `seq` and its room in the ring from the moment
/// at which a host tensor's would have been sent, so the ring stays in execution order, and a kill
/// leaves its name behind. It is committed when a later call finds its event passed.
///
/// No thread of ours looks at events: that would spoil a graph capture in the trainer. Any thread
/// may call it, and only `close` waits for a device.
class DeviceQueue {
 public:
  /// A record that follows from late statistics.
  struct Formula {
    enum class Gives : std::uint8_t { stats, norm } gives = Gives::stats;
    std::vector<Late> parts;  ///< one, except for a norm over several tensors
    long double squares = 0;  ///< that a norm has besides
  };

  DeviceQueue(Sender& sender, ring::Memory& memory, Warnings& warnings);

  /// Has the device reduce `tensor`. The result stays there until `advance`.
  Late summarise(DeviceTensor& tensor, bool fused);
  Outcome send_formula(Site& site, Message& message, Formula formula, FullPolicy policy) noexcept;
  Outcome send_copy(Site& site, Message& message, DeviceTensor& tensor, FullPolicy policy) noexcept;

  /// One load.
  [[nodiscard]] bool busy() const noexcept { return jobs_.load(std::memory_order_relaxed) != 0; }
  /// Whether this thread is capturing a graph, and so can finish nothing.
  [[nodiscard]] bool paused() noexcept;
  /// Commits what has arrived. Statistics are fetched only if they hold up much of the ring.
  void poll() noexcept;
  /// Fetches the statistics, in one transfer for each stream, and commits what has arrived.
  void advance() noexcept;
  /// Waits for the devices, or for no `patience` calls nothing of theirs, and drops what is left.
  void close(std::optional<std::chrono::nanoseconds> patience) noexcept;

 private:
  /// Where one record or fragment goes.
  struct Destination {
    Site* site;
    wire::Label label;
    Room room;
  };
  struct Unfetched {
    std::shared_ptr<CopyEngine> engine;
    std::unique_ptr<DeviceSummaries> summaries;
    std::weak_ptr<LateStats> late;  ///< expires if a later partial sum replaces it
  };
  struct Awaited {
    std::weak_ptr<LateStats> late;
    std::size_t rows;
  };
  /// A transfer of summaries or of a fragment.
  struct Flight {
    std::shared_ptr<CopyEngine> engine;
    std::unique_ptr<Transfer> transfer;  ///< null if it could not start
    std::vector<Awaited> awaited;
    std::optional<Destination> destination;
    std::shared_ptr<bool> spoiled;  ///< shared by a record's fragments
  };
  struct Waiting {
    Destination destination;
    Formula formula;
  };
  using Bytes = std::optional<std::span<const std::byte>>;

  void fetch() noexcept;
  void collect() noexcept;
  /// Without `bytes`, it has failed.
  void land(Flight& flight, Bytes bytes) noexcept;
  /// False if a part has yet to come. Needs the lock.
  bool try_to_finish(Waiting& waiting) noexcept;
  void finish_waiting() noexcept;
  void drop(Destination& destination) noexcept;
  /// Runs `call`. If that throws, it warns once and returns false.
  template <typename Call>
  bool attempt(const Call& call) noexcept;

  Sender& sender_;
  Warnings& warnings_;
  RingPin pin_;
  std::atomic<std::size_t> jobs_ = 0;  ///< unfetched summaries and flights, wherever they are
  std::atomic<bool> collecting_ = false;

  // Nothing of a device's is called or destroyed under it: in Python, that takes the GIL.
  std::mutex mutex_;
  bool closed_ = false;
  std::list<Unfetched> unfetched_;
  std::size_t unfetched_rows_ = 0;
  ring::Cursor unfetched_since_{};
  std::list<Flight> flights_;  ///< in the order of their streams
  std::list<Waiting> waiting_;
};

}  // namespace tensortap::detail
