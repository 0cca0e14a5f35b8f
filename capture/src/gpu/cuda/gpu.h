#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "gpu/cuda/driver.h"
#include "gpu/cuda/parcel.h"
#include "gpu/readings.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail::gpu {

/// Device memory for launches that run one after another. It grows, and is never freed: that would
/// wait for the device, and a graph may still use it.
struct Scratch {
  struct Buffer {
    std::byte* address = nullptr;
    std::size_t size = 0;
  };
  Buffer partials, counters, table;
};

/// One of NVIDIA's devices, in the context that PyTorch has made for it. It lasts until the process
/// ends. Any thread may call it. Only `prepare` waits for the device, and launches throw Error.
class Gpu {
 public:
  /// Null without the driver, or if the device has no context.
  static Gpu* find(int ordinal) noexcept;
  /// Asks each device whether it has failed for good, as after a device-side assert. Returns the
  /// error of one that has.
  static std::optional<std::string> check_all();

  /// The first call compiles and loads the kernels, and tests them. Empty if they can be used, and
  /// otherwise the cause.
  std::string_view prepare() noexcept;
  [[nodiscard]] bool is_ready() const noexcept { return ready_; }
  /// As `check_all` last found it.
  [[nodiscard]] bool has_failed() const noexcept { return failed_; }
  [[nodiscard]] bool is_capturing(void* stream) const;

  /// One launch, which gives each Reading its Parcel.
  void reduce(std::span<Reading* const> readings, void* stream);
  /// Starts to copy `size` of the tensor's row-major bytes, from `offset` on: to `pinned` or, if
  /// that is null, into the Parcel.
  std::shared_ptr<Parcel> copy(const TensorView& tensor, std::uint64_t offset, std::size_t size,
                               std::byte* pinned, void* stream);

  // For graphs, whose kernels find their rows in a table when they run.

  /// Zeroed rows in device memory.
  Row* make_table(std::size_t rows);
  /// Gives `readings` their blocks, and puts a launch of their rows at `table` into the graph.
  void capture(std::span<Reading* const> readings, Row* table, Scratch& scratch, void* stream);
  /// Gives `reading` its Parcel, with `more` bytes after its result.
  void address(Reading& reading, std::size_t more = 0) const;
  /// `rows` are in a Parcel, which must not arrive before the table has been used.
  void upload(std::span<const Row> rows, Row* table, void* stream) const;

  /// Lets every device write to `memory`. False if that is refused.
  bool pin(std::span<std::byte> memory) const noexcept;
  bool unpin(std::span<std::byte> memory) const noexcept;

  [[nodiscard]] const Driver& driver() const noexcept { return driver_; }
  [[nodiscard]] CurrentContext enter() const { return {driver_, context_}; }

 private:
  Gpu(const Driver& driver, int device, void* context) noexcept
      : driver_(driver), device_(device), context_(context) {}

  void load();
  [[nodiscard]] int attribute(int which) const;
  /// Zeroes new memory on `stream` or, without one, at once.
  void grow(Scratch::Buffer& buffer, std::size_t size, std::optional<void*> stream) const;
  /// Returns the number of blocks.
  U32 place(std::span<Reading* const> readings, Scratch& scratch,
            std::optional<void*> stream) const;
  void launch(void* kernel, U32 blocks, void* arguments, void* stream) const;

  const Driver& driver_;
  const int device_;
  void* const context_;

  std::once_flag prepared_;
  std::atomic<bool> ready_ = false;
  std::atomic<bool> failed_ = false;
  std::string fault_;
  void* own_stream_ = nullptr;
  void* reduce_kernel_ = nullptr;
  void* copy_kernel_ = nullptr;
  U32 resident_blocks_ = 1;
  Scratch::Buffer byte_values_;  ///< double [DType][256]

  std::mutex mutex_;  ///< keeps a table and its launch together
  std::map<void*, Scratch> scratch_by_stream_;
};

/// Reduces and copies known values on `stream`, waits for that, and throws Error unless the results
/// are the host's.
void test_kernels(Gpu& gpu, void* stream);

}  // namespace tensortap::detail::gpu
