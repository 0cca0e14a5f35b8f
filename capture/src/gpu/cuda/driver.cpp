#include "gpu/cuda/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <optional>

#include "gpu/cuda/symbols.h"
#include "tensortap/error.h"

namespace tensortap::detail::gpu {
namespace {

// The names are those that cuda.h's macros give with the legacy default stream, which is PyTorch's.
std::optional<Driver> load_driver() noexcept {
  Symbols bind{::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)};
  Driver driver{};
  bind(driver.get_error_string, "cuGetErrorString");
  bind(driver.device_get, "cuDeviceGet");
  bind(driver.device_get_attribute, "cuDeviceGetAttribute");
  bind(driver.primary_context_get_state, "cuDevicePrimaryCtxGetState");
  bind(driver.primary_context_retain, "cuDevicePrimaryCtxRetain");
  bind(driver.context_get_current, "cuCtxGetCurrent");
  bind(driver.context_push, "cuCtxPushCurrent_v2");
  bind(driver.context_pop, "cuCtxPopCurrent_v2");
  bind(driver.module_load_data, "cuModuleLoadData");
  bind(driver.module_get_function, "cuModuleGetFunction");
  bind(driver.blocks_per_multiprocessor, "cuOccupancyMaxActiveBlocksPerMultiprocessor");
  bind(driver.allocate, "cuMemAlloc_v2");
  bind(driver.host_allocate, "cuMemHostAlloc");
  bind(driver.host_register, "cuMemHostRegister_v2");
  bind(driver.host_unregister, "cuMemHostUnregister");
  bind(driver.host_get_device_pointer, "cuMemHostGetDevicePointer_v2");
  bind(driver.set_bytes, "cuMemsetD8Async");
  bind(driver.copy_to_device, "cuMemcpyHtoDAsync_v2");
  bind(driver.stream_create, "cuStreamCreate");
  bind(driver.stream_query, "cuStreamQuery");
  bind(driver.stream_synchronize, "cuStreamSynchronize");
  bind(driver.stream_is_capturing, "cuStreamIsCapturing");
  bind(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  bind(driver.launch, "cuLaunchKernel");
  return bind.complete ? std::optional(driver) : std::nullopt;
}

}  // namespace

const Driver* Driver::find() noexcept {
  static const std::optional<Driver> driver = load_driver();
  return driver ? &*driver : nullptr;
}

std::string Driver::describe(int result) const {
  const char* text = nullptr;
  get_error_string(result, &text);
  return fmt::format("CUDA error {}: {}", result, text != nullptr ? text : "unknown");
}

void Driver::check(int result, std::string_view action) const {
  if (result != 0) throw Error(fmt::format("cannot {}: {}", action, describe(result)));
}

CurrentContext::CurrentContext(const Driver& driver, void* context) : driver_(driver) {
  void* current = nullptr;
  driver.check(driver.context_get_current(&current), "find the current context");
  if (current == context) return;
  driver.check(driver.context_push(context), "enter the device's context");
  pushed_ = true;
}

CurrentContext::~CurrentContext() {
  void* popped = nullptr;
  if (pushed_) driver_.context_pop(&popped);
}

}  // namespace tensortap::detail::gpu
