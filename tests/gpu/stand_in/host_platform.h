#pragma once

#include <bit>
#include <cmath>
#include <cstring>

#include "gpu/kernels/arguments.h"
#include "tensortap/core/small_float.h"

// What kernels/platform.cuh is on a GPU. A block's threads run one after another in each phase,
// upwards and downwards in turn.
#define TENSORTAP_DEVICE inline
#define TENSORTAP_SHARED static
#define TENSORTAP_UNROLL
#define TENSORTAP_DO_NOT_UNROLL
#define TENSORTAP_KERNEL(name, Arguments) inline void name(const Arguments& arguments)

namespace tensortap::detail::gpu {

/// The launch that is running.
struct HostLaunch {
  U32 block = 0, blocks = 0;
  bool upwards = false;
  U64 bytes_read = 0;
  U64 clock = 1;
};
inline HostLaunch host_launch;

/// The driver holds the write back until the stream has got that far.
void write_to_host(void* address, const void* bytes, std::size_t size);
void require_alignment(const void* address, std::size_t size);

inline U32 block_index() { return host_launch.block; }
inline U32 block_count() { return host_launch.blocks; }

template <typename Work>
void each_thread(const Work& work) {
  const bool upwards = host_launch.upwards = !host_launch.upwards;
  for (U32 i = 0; i < block_threads; ++i) work(upwards ? i : block_threads - 1 - i);
}

template <typename Question>
bool first_thread_finds(const Question& question) {
  return question();
}

struct alignas(16) Vector {
  U32 words[4];  // NOLINT(modernize-avoid-c-arrays)
};

template <typename T>
T load(const unsigned char* address) {
  require_alignment(address, sizeof(T));
  host_launch.bytes_read += sizeof(T);
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
T load_fresh(const T* address) {
  return *address;
}

template <typename T>
void publish(T* address, const T& value) {
  require_alignment(address, alignof(T));
  write_to_host(address, &value, sizeof value);
}
inline void publish_flag(U64* flag) { publish(flag, U64{1}); }

inline void fence_for_device() {}
inline void fence_for_host() {}
inline void add_atomically(U32* counter, U32 count) { *counter += count; }
inline U32 draw_ticket(U32* counter, U32 last) {
  const U32 drawn = *counter;
  *counter = drawn >= last ? 0 : drawn + 1;
  return drawn;
}
inline U64 nanoseconds() { return host_launch.clock; }

inline float float_of(U32 bits) { return std::bit_cast<float>(bits); }
inline double double_of(U64 bits) { return std::bit_cast<double>(bits); }
inline U64 bits_of(double value) { return std::bit_cast<U64>(value); }
inline float half_of(U32 low_bits) { return float16_value(static_cast<std::uint16_t>(low_bits)); }

}  // namespace tensortap::detail::gpu
