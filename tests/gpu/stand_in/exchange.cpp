// PyTorch's DLPack exchange API, but with its tensors on the stand-in's GPU.

#include <dlpack/dlpack.h>

#include "stand_in.h"

namespace {

const DLPackExchangeAPI* pytorchs = nullptr;

int export_from_gpu(void* object, DLTensor* tensor) {
  const int result = pytorchs->dltensor_from_py_object_no_sync(object, tensor);
  tensor->device = {kDLCUDA, 0};
  return result;
}

int current_stream(DLDeviceType /*type*/, std::int32_t /*device*/, void** stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  *stream = reinterpret_cast<void*>(stand_in()->current_stream);
  return 0;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const DLPackExchangeAPI* stand_in_exchange(
    const DLPackExchangeAPI* original) {
  static DLPackExchangeAPI changed;
  pytorchs = original;
  changed = *original;
  changed.dltensor_from_py_object_no_sync = export_from_gpu;
  changed.current_work_stream = current_stream;
  return &changed;
}
