#include "on_gpu.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>

namespace tensortap::detail {
namespace {

template <typename Stream>
bool is_capturing(const Stream& stream) {
  if constexpr (requires { stream.is_capturing(); }) return stream.is_capturing();
  return false;
}

}  // namespace

bool is_in_capture(const at::Tensor& tensor) {
  return is_capturing(
      c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device()));
}

DeviceTensor on_gpu(const at::Tensor& tensor, std::optional<DType> stored_as) {
  // Of LibTorch's stable C interface, so that this library needs no CUDA toolkit.
  static auto* const current_stream = reinterpret_cast<std::int32_t (*)(std::int32_t, void**)>(
      ::dlsym(RTLD_DEFAULT, "aoti_torch_get_current_cuda_stream"));
  DeviceTensor described{.capturing = is_in_capture(tensor)};
  const int device = std::max<int>(tensor.device().index(), 0);
  if (current_stream != nullptr && current_stream(device, &described.stream) == 0) {
    described.device = device;
  }
  if (stored_as && tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_conj() &&
      !tensor.is_neg() && !tensor._is_zerotensor() && tensor.storage().nbytes() != 0) {
    described.view = {tensor.const_data_ptr(), *stored_as, tensor.sizes(), tensor.strides()};
    described.dense = true;
  }
  return described;
}

}  // namespace tensortap::detail
