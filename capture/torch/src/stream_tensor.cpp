#include "stream_tensor.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <dlfcn.h>

#include <utility>
#include <vector>

#include "device_summary.h"
#include "unobserved.h"

namespace tensortap::detail {
namespace {

at::Tensor row_major_bytes(const at::Tensor& tensor) {
  const at::Tensor values = tensor.detach().resolve_conj().resolve_neg().contiguous();
  // A lone element counts as contiguous with any stride, which `view` refuses.
  return values.as_strided({values.numel()}, {1}).view(at::kByte);
}

/// Calls the CUDA runtime that LibTorch has loaded, so that this library needs no CUDA toolkit.
template <typename... Arguments>
bool call_runtime(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_DEFAULT, name));
  auto* take_error = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "cudaGetLastError"));
  if (function == nullptr || take_error == nullptr) return false;
  if (function(arguments...) == 0) return true;
  take_error();  // or the trainer's next launch would report it
  return false;
}

/// An older LibTorch cannot tell.
template <typename Stream>
bool is_capturing(const Stream& stream) {
  if constexpr (requires { stream.is_capturing(); }) return stream.is_capturing();
  return false;
}

struct TorchSummaries final : DeviceSummaries {
  explicit TorchSummaries(at::Tensor tensor)
      : DeviceSummaries(static_cast<std::size_t>(tensor.size(0))), rows(std::move(tensor)) {}

  at::Tensor rows;
};

class TorchTransfer final : public Transfer {
 public:
  /// `source` may be freed at once: its memory is reused in the order of `stream`, the current one.
  TorchTransfer(const at::Tensor& source, std::byte* pinned, const c10::Stream& stream)
      : event_(stream.device_type()) {
    const auto on_host = at::TensorOptions(at::kByte).device(at::kCPU);
    target_ = pinned != nullptr
                  ? at::from_blob(pinned, source.sizes(), on_host)
                  : at::empty(source.sizes(), on_host.pinned_memory(!source.is_cpu()));
    target_.copy_(source, /*non_blocking=*/true);
    event_.record(stream);
  }

  std::optional<std::span<const std::byte>> arrived() override {
    if (!event_.query()) return std::nullopt;
    return std::span(static_cast<const std::byte*>(target_.const_data_ptr()), target_.nbytes());
  }

 private:
  at::Tensor target_;
  c10::Event event_;
};

class TorchEngine final : public CopyEngine {
 public:
  explicit TorchEngine(c10::Stream stream) : stream_(stream) {}

  [[nodiscard]] std::uint64_t stream() const noexcept override {
    // Streams of different devices may share an id, whose top byte is free.
    return static_cast<std::uint64_t>(stream_.id()) ^
           (std::uint64_t{static_cast<std::uint8_t>(stream_.device_index())} << 56U);
  }
  bool capturing() override {
    const c10::impl::VirtualGuardImpl devices(stream_.device_type());
    return is_capturing(devices.getStream(stream_.device()));
  }
  std::unique_ptr<Transfer> fetch(std::span<const DeviceSummaries* const> summaries) override {
    const Unobserved unobserved;
    const c10::StreamGuard current(stream_);
    std::vector<at::Tensor> rows;
    rows.reserve(summaries.size());
    for (const auto* each : summaries) {
      rows.push_back(dynamic_cast<const TorchSummaries&>(*each).rows);
    }
    return std::make_unique<TorchTransfer>(row_major_bytes(at::cat(rows)), nullptr, stream_);
  }
  bool pin(std::span<std::byte> memory) override {
    constexpr unsigned for_every_device = 1;  // cudaHostRegisterPortable
    const c10::DeviceGuard current(stream_.device());
    return call_runtime<void*, std::size_t, unsigned>("cudaHostRegister", memory.data(),
                                                      memory.size(), for_every_device);
  }
  bool unpin(std::span<std::byte> memory) override {
    const c10::DeviceGuard current(stream_.device());
    return call_runtime<void*>("cudaHostUnregister", memory.data());
  }

 private:
  c10::Stream stream_;
};

}  // namespace

StreamTensor::StreamTensor(at::Tensor tensor, std::optional<DType> stored_as)
    : tensor_(std::move(tensor)),
      stream_(c10::impl::VirtualGuardImpl(tensor_.device().type()).getStream(tensor_.device())) {
  engine = std::make_shared<TorchEngine>(stream_);
  dense = stored_as && tensor_.layout() == at::kStrided && !tensor_.is_nested() &&
          !tensor_._is_zerotensor() && tensor_.storage().nbytes() != 0;
  if (!dense) return;
  dtype = stored_as.value_or(dtype);
  shape = tensor_.sizes();
}

std::unique_ptr<DeviceSummaries> StreamTensor::summarise(bool /*fused*/) {
  const Unobserved unobserved;
  return std::make_unique<TorchSummaries>(summaries_of(tensor_.detach()));
}

std::unique_ptr<Transfer> StreamTensor::copy(std::uint64_t offset, std::size_t size,
                                             std::byte* pinned) {
  const Unobserved unobserved;
  if (!bytes_.defined()) bytes_ = row_major_bytes(tensor_);
  const at::Tensor part =
      bytes_.narrow(0, static_cast<std::int64_t>(offset), static_cast<std::int64_t>(size));
  return std::make_unique<TorchTransfer>(part, pinned, stream_);
}

}  // namespace tensortap::detail
