// Finding a device, and making it ready.

#include "gpu/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "gpu/cuda/compiler.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"

namespace tensortap::detail::gpu {
namespace {

std::array<std::atomic<Gpu*>, 128> known_gpus{};

}  // namespace

Gpu* Gpu::find(int ordinal) noexcept {
  if (ordinal < 0 || ordinal >= std::ssize(known_gpus)) return nullptr;
  std::atomic<Gpu*>& known = known_gpus[static_cast<std::size_t>(ordinal)];
  if (Gpu* gpu = known.load()) return gpu;

  const Driver* driver = Driver::find();
  int device = 0;
  unsigned flags = 0;
  int active = 0;
  void* context = nullptr;
  // To retain a context that is not active would make one.
  if (driver == nullptr || driver->device_get(&device, ordinal) != 0 ||
      driver->primary_context_get_state(device, &flags, &active) != 0 || active == 0 ||
      driver->primary_context_retain(&context, device) != 0) {
    return nullptr;
  }
  std::unique_ptr<Gpu> made(new (std::nothrow) Gpu(*driver, device, context));
  Gpu* other = nullptr;
  return known.compare_exchange_strong(other, made.get()) ? made.release() : other;
}

std::optional<std::string> Gpu::check_all() {
  std::optional<std::string> error;
  for (const std::atomic<Gpu*>& known : known_gpus) {
    Gpu* gpu = known.load();
    if (gpu == nullptr || !gpu->is_ready()) continue;
    const Driver& driver = gpu->driver_;
    const OutsideCaptures outside(driver);
    // A failed context gives its error to every call. Our stream is in nobody's graph.
    int result = driver.context_push(gpu->context_);
    if (result == 0) {
      result = driver.stream_query(gpu->own_stream_);
      void* popped = nullptr;
      driver.context_pop(&popped);
    }
    gpu->failed_ = result != 0 && result != Driver::not_ready &&
                   (result < Driver::first_capture_error || result > Driver::last_capture_error);
    if (gpu->failed_) error = driver.describe(result);
  }
  return error;
}

bool Gpu::is_capturing(void* stream) const {
  const CurrentContext current = enter();
  int status = 0;
  const int result = driver_.stream_is_capturing(stream, &status);
  if (result == Driver::legacy_stream_is_captured) return true;
  driver_.check(result, "ask about a stream");
  return status != 0;
}

int Gpu::attribute(int which) const {
  int value = 0;
  driver_.check(driver_.device_get_attribute(&value, which, device_), "ask about the device");
  return value;
}

void Gpu::load() {
  if (attribute(Driver::attribute_unified_addressing) == 0) {
    throw Error("the device does not share its addresses with the host");
  }
  const std::string image =
      kernel_image((10 * attribute(Driver::attribute_major)) + attribute(Driver::attribute_minor));
  void* module = nullptr;
  driver_.check(driver_.module_load_data(&module, image.data()), "load the kernels");
  driver_.check(driver_.module_get_function(&reduce_kernel_, module, "tensortap_reduce"),
                "load a kernel");
  driver_.check(driver_.module_get_function(&copy_kernel_, module, "tensortap_copy"),
                "load a kernel");
  int blocks = 0;
  driver_.check(driver_.blocks_per_multiprocessor(&blocks, reduce_kernel_, block_threads, 0),
                "ask about a kernel");
  resident_blocks_ =
      static_cast<U32>(std::max(blocks * attribute(Driver::attribute_multiprocessors), 1));
  driver_.check(driver_.stream_create(&own_stream_, Driver::stream_non_blocking), "make a stream");

  std::array<unsigned char, 256> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<double> values(bytes.size() * (static_cast<std::size_t>(last_byte_dtype) + 1));
  for (std::size_t number = 0; number * bytes.size() < values.size(); ++number) {
    if (const auto dtype = static_cast<DType>(number); element_size(dtype) == 1) {
      widen(dtype, bytes.data(), std::span(values).subspan(number * bytes.size(), bytes.size()));
    }
  }
  const std::size_t size = std::span(values).size_bytes();
  grow(byte_values_, size, own_stream_);
  driver_.check(driver_.copy_to_device(reinterpret_cast<Driver::Address>(byte_values_.address),
                                       values.data(), size, own_stream_),
                "copy to the device");
  driver_.check(driver_.stream_synchronize(own_stream_), "copy to the device");
}

std::string_view Gpu::prepare() noexcept {
  if (ready_) return {};
  std::call_once(prepared_, [this] {
    try {
      const CurrentContext current = enter();
      const OutsideCaptures outside(driver_);
      load();
      test_kernels(*this, own_stream_);
      ready_ = true;
    } catch (const std::exception& error) {
      const std::string_view cause = error.what();
      fault_ = cause.substr(0, cause.find('\n'));
    }
  });
  return fault_;
}

bool Gpu::pin(std::span<std::byte> memory) const noexcept {
  try {
    const CurrentContext current = enter();
    const OutsideCaptures outside(driver_);
    return driver_.host_register(memory.data(), memory.size(), Driver::portable_and_mapped) == 0;
  } catch (const std::exception&) {
    return false;
  }
}

bool Gpu::unpin(std::span<std::byte> memory) const noexcept {
  try {
    const CurrentContext current = enter();
    const OutsideCaptures outside(driver_);
    return driver_.host_unregister(memory.data()) == 0;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace tensortap::detail::gpu
