#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "tensortap/dtype.h"

// All that the Recorder asks of a GPU. No call here waits for the device, and any may throw. The
// Recorder makes them, and destroys these objects, on the threads that call it, with no lock held.
namespace tensortap::detail {

/// What a device reports of some of a tensor's values.
struct Summary {
  double nan, posinf, neginf, zero;
  double min, max;  ///< of the finite values, if there are any
  double unit;
  /// Of (value - max) / unit, over `averaged` values: the finite ones, and copies of `max`.
  double mean, std;
  double averaged;
  double count;
};

/// Summaries that are still in device memory.
class DeviceSummaries {
 public:
  explicit DeviceSummaries(std::size_t rows) noexcept : count(rows) {}
  DeviceSummaries(const DeviceSummaries&) = delete;
  DeviceSummaries& operator=(const DeviceSummaries&) = delete;
  virtual ~DeviceSummaries() = default;

  const std::size_t count;
};

/// A copy to the host, and the event behind it.
class Transfer {
 public:
  Transfer() = default;
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  virtual ~Transfer() = default;

  /// The bytes, once the event has passed.
  virtual std::optional<std::span<const std::byte>> arrived() = 0;
};

/// One stream of a device.
class CopyEngine {
 public:
  CopyEngine() = default;
  CopyEngine(const CopyEngine&) = delete;
  CopyEngine& operator=(const CopyEngine&) = delete;
  virtual ~CopyEngine() = default;

  /// The same for all engines of one stream, and for no other.
  [[nodiscard]] virtual std::uint64_t stream() const noexcept = 0;
  /// Whether the calling thread is capturing a graph. Even a look at an event would spoil that, so
  /// nothing else is called meanwhile.
  virtual bool capturing() = 0;
  /// Starts one transfer of all these, which were made on this stream.
  virtual std::unique_ptr<Transfer> fetch(std::span<const DeviceSummaries* const> summaries) = 0;
  /// Lets every device copy straight into `memory`. False if that is refused.
  virtual bool pin(std::span<std::byte> memory) = 0;
  virtual bool unpin(std::span<std::byte> memory) = 0;
};

/// A tensor in device memory, for the length of a hook. Its work goes on the stream that produces
/// it, so a later in-place op cannot overtake that.
class DeviceTensor {
 public:
  DeviceTensor() = default;
  DeviceTensor(const DeviceTensor&) = delete;
  DeviceTensor& operator=(const DeviceTensor&) = delete;
  virtual ~DeviceTensor() = default;

  /// `fused` asks for the one-pass kernel, where there is one.
  virtual std::unique_ptr<DeviceSummaries> summarise(bool fused) = 0;
  /// Starts to copy `size` of its row-major bytes from `offset` on: to `pinned` or, if that is
  /// null, to pinned memory that the transfer owns.
  virtual std::unique_ptr<Transfer> copy(std::uint64_t offset, std::size_t size,
                                         std::byte* pinned) = 0;

  std::shared_ptr<CopyEngine> engine;
  /// If false, as for a sparse tensor, only `engine` is used.
  bool dense = false;
  DType dtype = DType::float32;
  std::span<const std::int64_t> shape;
};

}  // namespace tensortap::detail
