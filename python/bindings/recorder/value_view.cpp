#include "value_view.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "pytorch.h"

namespace tensortap::bindings {
namespace {

constexpr unsigned key(unsigned code, unsigned bits) { return (code << 8U) | bits; }

// The rare dtypes are left to Python.
std::optional<DType> dtype_from(DLDataType type) noexcept {
  if (type.lanes != 1) return std::nullopt;
  switch (key(type.code, type.bits)) {
    case key(kDLFloat, 32):
      return DType::float32;
    case key(kDLBfloat, 16):
      return DType::bfloat16;
    case key(kDLFloat, 16):
      return DType::float16;
    case key(kDLFloat, 64):
      return DType::float64;
    case key(kDLInt, 64):
      return DType::int64;
    case key(kDLInt, 32):
      return DType::int32;
    case key(kDLUInt, 8):
      return DType::uint8;
    case key(kDLBool, 8):
      return DType::boolean;
    case key(kDLComplex, 64):
      return DType::complex64;
    default:
      return std::nullopt;
  }
}

bool says(nb::handle tensor, nb::handle method) { return tensor.attr(method)().is(Py_True); }

// Sharding frees storage under live tensors. With an offset, their pointer is not even null,
// but just that offset: far below where most memory lies, which spares the usual tensor the calls.
bool storage_is_freed(const PyTorch& torch, nb::handle tensor, const void* data) {
  if (reinterpret_cast<std::uintptr_t>(data) >= std::uintptr_t{1} << 44U) return false;
  if (nb::cast<std::int64_t>(tensor.attr(torch.names.storage_offset)()) == 0) return false;
  const nb::object storage = tensor.attr(torch.names.untyped_storage)();
  return nb::cast<std::int64_t>(storage.attr(torch.names.nbytes)()) == 0;
}

}  // namespace

Found find_plain_tensor(nb::handle object, detail::DeviceTensor& tensor) {
  const PyTorch* torch = pytorch();
  if (torch == nullptr || torch->exchange == nullptr || !torch->is_plain(object))
    return Found::nowhere;
  DLTensor exported;
  if (torch->exchange->dltensor_from_py_object_no_sync(object.ptr(), &exported) != 0) {
    PyErr_Clear();  // sparse, nested, meta and the like
    return Found::nowhere;
  }
  const std::optional<DType> dtype = dtype_from(exported.dtype);
  if (!dtype || exported.data == nullptr) return Found::nowhere;
  const auto [place, device] = exported.device;
  if (place != kDLCPU && (place != kDLCUDA || torch->exchange->current_work_stream == nullptr)) {
    return Found::nowhere;
  }
  // The export ignores that a view may be negated or conjugated lazily.
  if (says(object, torch->names.is_neg)) return Found::nowhere;
  if (*dtype == DType::complex64 && says(object, torch->names.is_conj)) return Found::nowhere;
  if (storage_is_freed(*torch, object, exported.data)) return Found::nowhere;

  const auto dimensions = static_cast<std::size_t>(exported.ndim);
  tensor.view = {.data = static_cast<const char*>(exported.data) + exported.byte_offset,
                 .dtype = *dtype,
                 .shape = {exported.shape, dimensions},
                 .strides = {exported.strides, exported.strides != nullptr ? dimensions : 0}};
  if (place == kDLCPU) return Found::on_host;
  if (torch->exchange->current_work_stream(place, device, &tensor.stream) != 0) {
    PyErr_Clear();
    return Found::nowhere;
  }
  tensor.dense = true;
  tensor.device = device;
  return Found::on_gpu;
}

ValueView::ValueView(nb::handle object) {
  if (!nb::isinstance<nb::tuple>(object)) {
    detail::DeviceTensor plain;
    valid_ = find_plain_tensor(object, plain) == Found::on_host;
    view_ = plain.view;
    return;
  }
  const auto memory = nb::borrow<nb::tuple>(object);
  const std::optional<DType> dtype = detail::parse_dtype(nb::cast<std::string_view>(memory[1]));
  if (!dtype) return;
  shape_ = nb::cast<std::vector<std::int64_t>>(memory[2]);
  strides_ = nb::cast<std::vector<std::int64_t>>(memory[3]);
  view_ = {.data = PyLong_AsVoidPtr(memory[0].ptr()),
           .dtype = *dtype,
           .shape = shape_,
           .strides = strides_};
  valid_ = true;
}

}  // namespace tensortap::bindings
