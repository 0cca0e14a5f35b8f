// The signatures are cuda.h's, with its handles as `void*` and its enumerations as `int`.

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "host_platform.h"
#include "stand_in.h"
// Must follow the platform.
#include "gpu/kernels/kernels.cuh"

namespace {

using namespace tensortap::detail::gpu;
using Address = unsigned long long;

struct Write {
  char* address;
  std::string bytes;
  bool is_source = false;  ///< of an upload, and must still hold these bytes
};
struct Operation {
  std::int64_t number;
  std::vector<Write> writes;
};

struct State {
  std::recursive_mutex mutex;
  StandIn controls;
  std::minstd_rand random{1};
  std::array<int, 3> contexts{0, 1, 2};
  std::array<char, 2> kernels{};
  std::deque<char> own_streams;
  std::deque<std::vector<U64>> allocations;
  std::map<const char*, std::size_t> allocated_on_host, registered;
  std::map<void*, std::deque<Operation>> streams;
  std::vector<Write> writes;
  std::int64_t operations = 0;
  std::optional<void*> capturing;
  std::vector<std::vector<std::function<void(void*)>>> graphs;
};
State& state = *new State;
thread_local std::vector<void*> context_stack;
thread_local int capture_mode = 0;

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "The stand-in for CUDA's driver was misused: %s.\n", rule);
  std::abort();
}

bool lies_in(const std::map<const char*, std::size_t>& ranges, const void* address,
             std::size_t size) {
  const auto* start = static_cast<const char*>(address);
  auto range = ranges.upper_bound(start);
  if (range == ranges.begin()) return false;
  --range;
  return start + size <= range->first + range->second;
}

void finish_next(std::deque<Operation>& stream) {
  const Operation& operation = stream.front();
  for (const auto& [handle, other] : state.streams) {
    state.controls.overtakings += !other.empty() && other.front().number < operation.number ? 1 : 0;
  }
  for (const Write& write : operation.writes) {
    if (write.is_source) {
      require(write.bytes == std::string_view(write.address, write.bytes.size()),
              "the source of a copy changed before it was read");
    } else {
      std::ranges::copy(write.bytes, write.address);
    }
  }
  stream.pop_front();
}

/// Lets some streams get on, while they have more than `lag` to do.
void make_progress(std::size_t lag) {
  if (state.controls.runs == 0 || state.controls.error != 0) return;
  for (auto& [handle, stream] : state.streams) {
    while (stream.size() > lag && state.random() % 4 != 0) finish_next(stream);
  }
}

void enqueue(void* stream) {
  state.streams[stream].push_back({++state.operations, std::exchange(state.writes, {})});
  make_progress(3);
}

/// A call that needs a context. One that is `unsafe` allocates or waits.
template <typename Work>
int call(bool unsafe, const Work& work) {
  const std::scoped_lock lock(state.mutex);
  require(!context_stack.empty(), "a call without a context");
  require(!unsafe || !state.capturing || capture_mode == 2, "an unsafe call during a capture");
  return state.controls.error != 0 ? static_cast<int>(state.controls.error) : work();
}

void* allocate(std::size_t size) {
  ++state.controls.allocations;
  return state.allocations.emplace_back((size + 7) / 8, 0xA5A5'A5A5'A5A5'A5A5).data();
}

void sign_receipts(const ReduceArguments& arguments) {
  const Row* rows = arguments.table != nullptr ? arguments.table : &arguments.rows[0];
  for (U64 row = 0; row < arguments.row_count; ++row) rows[row].receipt->arrived = 1;
}

template <typename Arguments>
void run(void (*kernel)(const Arguments&), U32 blocks, const Arguments& arguments, void* stream) {
  std::vector<U32> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, state.random);
  host_launch.blocks = blocks;
  for (const U32 block : order) {
    host_launch.block = block;
    kernel(arguments);
    host_launch.clock += static_cast<U64>(state.controls.nanoseconds_per_block);
  }
  state.controls.bytes_read += static_cast<std::int64_t>(std::exchange(host_launch.bytes_read, 0));
  enqueue(stream);
}

template <typename Arguments>
void launch(void (*kernel)(const Arguments&), U32 blocks, void* given, void* stream) {
  const Arguments& arguments = *static_cast<Arguments*>(given);
  if (state.capturing != stream) return run(kernel, blocks, arguments, stream);
  state.graphs.back().emplace_back([=](void* other) { run(kernel, blocks, arguments, other); });
}

}  // namespace

namespace tensortap::detail::gpu {

void require_alignment(const void* address, std::size_t size) {
  require(reinterpret_cast<std::uintptr_t>(address) % size == 0, "a misaligned access");
}

void write_to_host(void* address, const void* bytes, std::size_t size) {
  const bool registered = lies_in(state.registered, address, size);
  require(registered || lies_in(state.allocated_on_host, address, size), "memory is not mapped");
  state.controls.bytes_to_registered += registered ? static_cast<std::int64_t>(size) : 0;
  std::vector<Write>& writes = state.writes;
  if (writes.empty() || writes.back().address + writes.back().bytes.size() != address) {
    writes.push_back({static_cast<char*>(address), {}});
  }
  writes.back().bytes.append(static_cast<const char*>(bytes), size);
  const bool is_faulty = !context_stack.empty() && context_stack.back() == &state.contexts[1];
  if (is_faulty && size == sizeof(Sums)) writes.back().bytes.front() ^= 1;
}

}  // namespace tensortap::detail::gpu

// NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr)
#pragma GCC visibility push(default)
extern "C" {

StandIn* stand_in() { return &state.controls; }

void stand_in_synchronize() {
  const std::scoped_lock lock(state.mutex);
  for (auto& [handle, stream] : state.streams) {
    while (!stream.empty()) finish_next(stream);
  }
}

void stand_in_reset() {
  const std::scoped_lock lock(state.mutex);
  state.streams.clear();
  state.registered.clear();
  state.controls = {};
}

void stand_in_begin_capture(void* stream) {
  const std::scoped_lock lock(state.mutex);
  state.capturing = stream;
  state.graphs.emplace_back();
}

int stand_in_end_capture() {
  const std::scoped_lock lock(state.mutex);
  state.capturing.reset();
  return static_cast<int>(state.graphs.size()) - 1;
}

void stand_in_replay(int graph, void* stream) {
  const std::scoped_lock lock(state.mutex);
  for (const auto& node : state.graphs.at(static_cast<std::size_t>(graph))) node(stream);
}

/// LibTorch's, in a build with CUDA.
int aoti_torch_get_current_cuda_stream(int /*device*/, void** stream) {
  *stream = reinterpret_cast<void*>(state.controls.current_stream);
  return 0;
}

int cuGetErrorString(int error, const char** text) {
  *text = error == 710 ? "device-side assert triggered" : "out of resources";
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < std::ssize(state.contexts) ? 0 : 101;
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  // Multiprocessors, unified addressing, and the compute capability.
  *value = std::map<int, int>{{16, 2}, {41, 1}, {75, 9}, {76, 0}}.at(attribute);
  return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  *flags = 0;
  *active = device != 2 ? 1 : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  require(device != 2, "a context was made");
  *context = &state.contexts.at(static_cast<std::size_t>(device));
  return 0;
}

int cuCtxGetCurrent(void** context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  context_stack.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(void** context) {
  require(!context_stack.empty(), "a context was popped twice");
  *context = context_stack.back();
  context_stack.pop_back();
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int cuModuleLoadData(void** module, const void* image) {
  return call(true, [&] {
    require(!state.capturing, "the kernels were loaded during a capture");
    *module = &state.kernels;
    return std::memcmp(image, "\177ELF", 4) == 0 ? 0 : 200;
  });
}

int cuModuleGetFunction(void** function, void* /*module*/, const char* name) {
  const std::map<std::string, std::size_t> known{{"tensortap_reduce", 0}, {"tensortap_copy", 1}};
  *function = &state.kernels.at(known.at(name));
  return 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void* /*function*/, int /*threads*/,
                                                std::size_t /*shared*/) {
  *blocks = 3;
  return 0;
}

int cuMemAlloc_v2(Address* address, std::size_t size) {
  return call(true, [&] {
    *address = reinterpret_cast<Address>(allocate(size));
    return 0;
  });
}

int cuMemHostAlloc(void** memory, std::size_t size, unsigned flags) {
  return call(true, [&] {
    *memory = allocate(size);
    if (flags == 3) state.allocated_on_host[static_cast<char*>(*memory)] = size;
    return 0;
  });
}

int cuMemHostRegister_v2(void* memory, std::size_t size, unsigned flags) {
  return call(true, [&] {
    if (state.controls.pins == 0 || flags != 3) return 1;
    state.registered[static_cast<char*>(memory)] = size;
    state.controls.registered = reinterpret_cast<std::int64_t>(memory);
    return 0;
  });
}

int cuMemHostUnregister(void* memory) {
  return call(true, [&] {
    stand_in_synchronize();
    state.controls.registered = 0;
    return state.registered.erase(static_cast<char*>(memory)) == 1 ? 0 : 713;
  });
}

int cuMemHostGetDevicePointer_v2(Address* address, void* memory, unsigned flags) {
  return call(false, [&] {
    *address = reinterpret_cast<Address>(memory);
    return flags == 0 && lies_in(state.registered, memory, 1) ? 0 : 1;
  });
}

int cuMemsetD8Async(Address address, unsigned char byte, std::size_t size, void* stream) {
  return call(false, [&] {
    require(state.capturing != stream, "a memset went into a graph");
    std::memset(reinterpret_cast<void*>(address), byte, size);
    return 0;
  });
}

int cuMemcpyHtoDAsync_v2(Address address, const void* source, std::size_t size, void* stream) {
  return call(false, [&] {
    require(state.capturing != stream, "a copy went into a graph");
    std::memcpy(reinterpret_cast<void*>(address), source, size);
    if (!lies_in(state.allocated_on_host, source, size)) {
      ++state.controls.waits;  // as pageable memory may make it
      return 0;
    }
    ++state.controls.uploads;
    auto* bytes = static_cast<char*>(const_cast<void*>(source));
    state.writes.push_back({bytes, {bytes, size}, true});
    enqueue(stream);
    return 0;
  });
}

int cuStreamCreate(void** stream, unsigned flags) {
  return call(true, [&] {
    require(flags == 1, "a stream that waits for the default one");
    *stream = &state.own_streams.emplace_back();
    return 0;
  });
}

int cuStreamQuery(void* stream) {
  return call(true, [&] {
    require(state.capturing != stream, "a capturing stream was queried");
    make_progress(0);
    return state.streams[stream].empty() ? 0 : 600;
  });
}

int cuStreamSynchronize(void* stream) {
  return call(true, [&] {
    require(state.capturing != stream, "a capturing stream was waited for");
    ++state.controls.waits;
    for (auto& operations = state.streams[stream]; !operations.empty();) finish_next(operations);
    return 0;
  });
}

int cuStreamIsCapturing(void* stream, int* status) {
  return call(false, [&] {
    *status = state.capturing == stream ? 1 : 0;
    return 0;
  });
}

int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream, void** arguments, void** extra) {
  return call(false, [&] {
    require(grid_x > 0 && grid_y * grid_z * block_y * block_z == 1 && block_x == block_threads &&
                shared_bytes == 0 && extra == nullptr,
            "a launch of the wrong shape");
    if (state.controls.launches_work == 0) return 701;
    ++state.controls.launches;
    if (function == &state.kernels[1]) {
      launch(tensortap_copy, grid_x, arguments[0], stream);
    } else if (state.controls.computes != 0) {
      launch(tensortap_reduce, grid_x, arguments[0], stream);
    } else {
      sign_receipts(*static_cast<ReduceArguments*>(arguments[0]));
      state.streams.clear();
    }
    return 0;
  });
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, performance-no-int-to-ptr)
