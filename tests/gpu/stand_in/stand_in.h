#pragma once

#include <cstdint>

// The controls of a stand-in for libcuda.so.1, which runs the real kernels' source on the host. A
// launch reads its tensor at once, as stream order demands, and its writes reach the host late.
// Device 1 computes wrongly, and device 2 has no context. A call that CUDA forbids aborts.

/// gpus.py has the same fields.
struct StandIn {
  // What a test sets.
  std::int64_t runs = 1;  ///< if 0, nothing arrives
  std::int64_t pins = 1;
  std::int64_t launches_work = 1;
  std::int64_t computes = 1;  ///< if 0, a launch only signs its receipts, for timing the host
  std::int64_t nanoseconds_per_block = 0;
  std::int64_t error = 0;  ///< sticky
  std::int64_t current_stream = 0;

  // What it counts.
  std::int64_t launches = 0;
  std::int64_t uploads = 0;
  std::int64_t allocations = 0;
  std::int64_t bytes_read = 0;
  std::int64_t bytes_to_registered = 0;
  std::int64_t registered = 0;
  std::int64_t overtakings = 0;
  std::int64_t waits = 0;
};

#pragma GCC visibility push(default)
extern "C" {
StandIn* stand_in();
/// Everything that was launched arrives.
void stand_in_synchronize();
/// Nothing that is under way will arrive, and the settings and counts start anew.
void stand_in_reset();
void stand_in_begin_capture(void* stream);
/// Returns the graph's number.
int stand_in_end_capture();
void stand_in_replay(int graph, void* stream);
}
#pragma GCC visibility pop
