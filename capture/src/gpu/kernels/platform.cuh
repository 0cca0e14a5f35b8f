#pragma once

#include "arguments.h"

// All that the kernels need of CUDA. The tests give these names a meaning on the host.
#define TENSORTAP_DEVICE __device__ __forceinline__
#define TENSORTAP_SHARED __shared__
#define TENSORTAP_UNROLL _Pragma("unroll")
#define TENSORTAP_DO_NOT_UNROLL _Pragma("unroll 1")
#define TENSORTAP_KERNEL(name, Arguments)                        \
  extern "C" __global__ void __launch_bounds__(block_threads, 3) \
      name(const __grid_constant__ Arguments arguments)

namespace tensortap::detail::gpu {

TENSORTAP_DEVICE U32 block_index() { return blockIdx.x; }
TENSORTAP_DEVICE U32 block_count() { return gridDim.x; }

/// One phase of a block's work. Threads share memory only from one phase to a later one.
template <typename Work>
TENSORTAP_DEVICE void each_thread(const Work& work) {
  work(threadIdx.x);
  __syncthreads();
}

/// A phase of one thread, whose answer all of them get.
template <typename Question>
TENSORTAP_DEVICE bool first_thread_finds(const Question& question) {
  return __syncthreads_or(threadIdx.x == 0 && question()) != 0;
}

struct alignas(16) Vector {
  U32 words[4];
};

/// From the tensor, which nothing writes meanwhile.
template <typename T>
TENSORTAP_DEVICE T load(const unsigned char* address) {
  return __ldg(reinterpret_cast<const T*>(address));
}
template <>
TENSORTAP_DEVICE Vector load<Vector>(const unsigned char* address) {
  const uint4 loaded = load<uint4>(address);
  return {{loaded.x, loaded.y, loaded.z, loaded.w}};
}

/// What another block has written, which this multiprocessor's cache may not have.
template <typename T>
TENSORTAP_DEVICE T load_fresh(const T* address) {
  return __ldcg(address);
}

/// To mapped host memory.
template <typename T>
TENSORTAP_DEVICE void publish(T* address, const T& value) {
  *address = value;
}
TENSORTAP_DEVICE void publish_flag(U64* flag) { *static_cast<volatile U64*>(flag) = 1; }

TENSORTAP_DEVICE void fence_for_device() { __threadfence(); }
TENSORTAP_DEVICE void fence_for_host() { __threadfence_system(); }
TENSORTAP_DEVICE void add_atomically(U32* counter, U32 count) { atomicAdd(counter, count); }
/// Returns the counter's value, and raises it by one, or from `last` to zero.
TENSORTAP_DEVICE U32 draw_ticket(U32* counter, U32 last) { return atomicInc(counter, last); }

TENSORTAP_DEVICE U64 nanoseconds() {
  U64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

TENSORTAP_DEVICE float float_of(U32 bits) { return __uint_as_float(bits); }
TENSORTAP_DEVICE double double_of(U64 bits) { return __longlong_as_double(static_cast<I64>(bits)); }
TENSORTAP_DEVICE U64 bits_of(double value) { return static_cast<U64>(__double_as_longlong(value)); }
TENSORTAP_DEVICE float half_of(U32 low_bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(low_bits)));
  return value;
}

}  // namespace tensortap::detail::gpu
