#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "gpu/cuda/gpu.h"
#include "routing/site.h"

namespace tensortap::detail {

/// What hooks have left in one CUDA graph. Each tensor has a launch there, which does nothing
/// unless the host has armed its rows just before the replay. So the graph outlasts the Recorder
/// safely.
class CapturedGraph {
 public:
  /// One hook's tensor, which every replay leaves at the same address.
  struct Tap {
    Site* site = nullptr;
    std::uint32_t call = 0;
    const void* data = nullptr;
    DType dtype = DType::float32;
    std::vector<std::int64_t> shape{}, strides{};
    std::vector<gpu::Reading> launched{};  ///< none if the kernel cannot serve it
    std::size_t first_row = 0;

    [[nodiscard]] TensorView view() const noexcept { return {data, dtype, shape, strides}; }
  };

  explicit CapturedGraph(int device) noexcept : device_(device) {}

  [[nodiscard]] int device() const noexcept { return device_; }

  // During the capture, from any thread.

  std::uint32_t next_call(Site& site);
  /// Without `work`, each replay counts the tensor as lost.
  void add(Site& site, std::uint32_t call, const DeviceTensor& tensor,
           const std::optional<gpu::TensorWork>& work);

  // For a replay.

  [[nodiscard]] std::span<const Tap> taps() const noexcept { return taps_; }
  /// How often each site was called.
  [[nodiscard]] const std::map<Site*, std::uint32_t>& calls() const noexcept { return calls_; }
  /// Gives `work` the blocks of the launch of `tap`. False if that cannot do it.
  static bool fit(const Tap& tap, gpu::TensorWork& work) noexcept;
  /// Has the next replay on `stream` do the work, which is by tap. Throws Error.
  void arm(std::span<const std::optional<gpu::TensorWork>> work, void* stream);

 private:
  static constexpr std::size_t table_rows = 512;

  const int device_;
  std::mutex mutex_;
  std::vector<Tap> taps_;
  std::map<Site*, std::uint32_t> calls_;
  std::vector<gpu::Row*> tables_;
  std::size_t row_count_ = 0;
  std::map<void*, gpu::Scratch> scratch_by_stream_;  ///< streams become branches that may overlap
};

}  // namespace tensortap::detail
