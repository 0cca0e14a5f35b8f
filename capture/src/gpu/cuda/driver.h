#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tensortap::detail::gpu {

/// The part of cuda.h that capture uses. Handles are `void*`, and each function gives a CUresult.
struct Driver {
  using Address = unsigned long long;  ///< CUdeviceptr

  static constexpr int not_ready = 600;
  static constexpr int first_capture_error = 900;
  static constexpr int legacy_stream_is_captured = 906;
  static constexpr int last_capture_error = 908;
  static constexpr int attribute_multiprocessors = 16;
  static constexpr int attribute_unified_addressing = 41;
  static constexpr int attribute_major = 75;
  static constexpr int attribute_minor = 76;
  static constexpr int capture_mode_relaxed = 2;
  static constexpr unsigned portable_and_mapped = 0x01U | 0x02U;  ///< to allocate, and to register
  static constexpr unsigned stream_non_blocking = 1;

  /// Null unless this process has loaded NVIDIA's driver, as it has if it has a tensor there.
  static const Driver* find() noexcept;

  /// Throws Error, which names `action`, unless `result` is success.
  void check(int result, std::string_view action) const;
  [[nodiscard]] std::string describe(int result) const;

  int (*get_error_string)(int error, const char** text);
  int (*device_get)(int* device, int ordinal);
  int (*device_get_attribute)(int* value, int attribute, int device);
  int (*primary_context_get_state)(int device, unsigned* flags, int* active);
  int (*primary_context_retain)(void** context, int device);
  int (*context_get_current)(void** context);
  int (*context_push)(void* context);
  int (*context_pop)(void** context);
  int (*module_load_data)(void** module, const void* image);
  int (*module_get_function)(void** function, void* module, const char* name);
  int (*blocks_per_multiprocessor)(int* blocks, void* function, int threads, std::size_t shared);
  int (*allocate)(Address* address, std::size_t size);
  int (*host_allocate)(void** memory, std::size_t size, unsigned flags);
  int (*host_register)(void* memory, std::size_t size, unsigned flags);
  int (*host_unregister)(void* memory);
  int (*host_get_device_pointer)(Address* address, void* memory, unsigned flags);
  int (*set_bytes)(Address address, unsigned char byte, std::size_t size, void* stream);
  int (*copy_to_device)(Address address, const void* source, std::size_t size, void* stream);
  int (*stream_create)(void** stream, unsigned flags);
  int (*stream_query)(void* stream);
  int (*stream_synchronize)(void* stream);
  int (*stream_is_capturing)(void* stream, int* status);
  int (*exchange_capture_mode)(int* mode);
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** arguments, void** extra);
};

/// Makes `context` this thread's for a while, unless it is already.
class CurrentContext {
 public:
  CurrentContext(const Driver& driver, void* context);
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

/// While any thread captures a graph, CUDA refuses calls that allocate or wait, and spoils the
/// capture. This tells it that ours have nothing to do with the graph.
class OutsideCaptures {
 public:
  explicit OutsideCaptures(const Driver& driver) noexcept
      : driver_(driver), exchanged_(driver.exchange_capture_mode(&mode_) == 0) {}
  OutsideCaptures(const OutsideCaptures&) = delete;
  OutsideCaptures& operator=(const OutsideCaptures&) = delete;
  ~OutsideCaptures() {
    if (exchanged_) driver_.exchange_capture_mode(&mode_);
  }

 private:
  const Driver& driver_;
  int mode_ = Driver::capture_mode_relaxed;
  bool exchanged_;
};

}  // namespace tensortap::detail::gpu
