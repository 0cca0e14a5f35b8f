#include "offer.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "on_gpu.h"
#include "tensortap/torch.h"
#include "unobserved.h"

namespace tensortap::detail {
namespace {

std::optional<DType> dtype_from(at::ScalarType type) noexcept {
  using enum at::ScalarType;
  // clang-format off
  switch (type) {
    case Bool: return DType::boolean;
    case Byte: return DType::uint8;
    case Char: return DType::int8;
    case UInt16: return DType::uint16;
    case Short: return DType::int16;
    case UInt32: return DType::uint32;
    case Int: return DType::int32;
    case UInt64: return DType::uint64;
    case Long: return DType::int64;
    case Half: return DType::float16;
    case BFloat16: return DType::bfloat16;
    case Float: return DType::float32;
    case Double: return DType::float64;
    case ComplexHalf: return DType::complex32;
    case ComplexFloat: return DType::complex64;
    case ComplexDouble: return DType::complex128;
    case Float8_e4m3fn: return DType::float8_e4m3fn;
    case Float8_e4m3fnuz: return DType::float8_e4m3fnuz;
    case Float8_e5m2: return DType::float8_e5m2;
    case Float8_e5m2fnuz: return DType::float8_e5m2fnuz;
    case Float8_e8m0fnu: return DType::float8_e8m0fnu;
    case Float4_e2m1fn_x2: return DType::float4_e2m1fn_x2;
    default: return std::nullopt;
  }
  // clang-format on
}

/// Whether the bytes at the data pointer are the tensor's values.
bool is_plain(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_quantized() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor();
}

bool is_sparse_of_any_layout(const at::Tensor& tensor) {
  return tensor.layout() != at::kStrided && !tensor.is_mkldnn() && !tensor.is_nested();
}

void require_values(const at::Tensor& tensor) {
  if (tensor.is_meta()) throw std::invalid_argument("it is a meta tensor, which has no values");
}

/// The same values in a plain tensor. Waits for a copy from another device.
at::Tensor made_plain(const at::Tensor& tensor) {
  if (is_plain(tensor)) return tensor;
  require_values(tensor);
  const Unobserved unobserved;
  if (tensor._is_zerotensor()) {
    return at::zeros({}, at::TensorOptions(tensor.scalar_type())).expand(tensor.sizes());
  }
  at::Tensor values = tensor.is_nested()      ? tensor.contiguous().values()
                      : tensor.is_quantized() ? tensor.dequantize()
                                              : tensor.to_dense();
  return values.cpu().resolve_conj().resolve_neg();
}

TensorView view_of(const at::Tensor& plain) {
  const std::optional<DType> dtype = dtype_from(plain.scalar_type());
  if (!dtype) {
    throw std::invalid_argument(std::string("its dtype, ") + c10::toString(plain.scalar_type()) +
                                ", cannot be stored");
  }
  const TensorView view{plain.const_data_ptr(), *dtype, plain.sizes(), plain.strides()};
  if (plain.numel() != 0 && plain.storage().nbytes() == 0) {
    throw std::invalid_argument("its memory has been released");
  }
  return view;
}

void take_sparse(Engine& engine, Site& site, const at::Tensor& tensor, Take take) {
  require_values(tensor);
  const Unobserved unobserved;
  const at::Tensor coalesced = (tensor.is_sparse() ? tensor : tensor.to_sparse()).coalesce();
  const at::Tensor indices = made_plain(coalesced._indices());
  const at::Tensor values = made_plain(coalesced._values());
  engine.taker().take(site, SparseView{tensor.sizes(), view_of(indices), view_of(values)}, take);
}

/// LibTorch's messages go on with a stack trace.
std::string_view first_line(const std::exception& error) noexcept {
  const std::string_view message = error.what();
  return message.substr(0, message.find('\n'));
}

}  // namespace

void offer(Engine& engine, Site* site, const at::Tensor& tensor, Take take) noexcept {
  if (!tensor.defined()) return;
  if (!is_wanted(engine, site)) return announce(engine, site, tensor);
  try {
    if (is_on_gpu(tensor)) {
      const DeviceItem item{site, on_gpu(tensor, dtype_from(tensor.scalar_type()))};
      if (engine.taker().take_on_device({&item, 1}, take) != 0) return;
    }
    if (is_plain(tensor)) {
      engine.taker().take(*site, view_of(tensor), take);
    } else if (is_sparse_of_any_layout(tensor)) {
      take_sparse(engine, *site, tensor, take);
    } else {
      engine.taker().take(*site, view_of(made_plain(tensor)), take);
    }
  } catch (const std::exception& error) {
    engine.taker().skip(*site, first_line(error), take);
  }
}

void offer_together(Engine& engine, std::span<const Offered> tensors, Take take) {
  for (std::size_t done = 0; done < tensors.size();) {
    std::vector<DeviceItem> batch;
    for (const auto& [site, tensor] : tensors.subspan(done)) {
      if (!tensor.defined() || !is_on_gpu(tensor) || !is_wanted(engine, site)) break;
      batch.push_back({site, on_gpu(tensor, dtype_from(tensor.scalar_type()))});
    }
    const std::size_t taken = engine.taker().take_on_device(batch, take);
    if (taken == 0) offer(engine, tensors[done].site, tensors[done].tensor, take);
    done += std::max<std::size_t>(taken, 1);
  }
}

void offer_weights(Engine& engine, Site* site, const at::Tensor& parameter) noexcept {
  if (site == nullptr || (engine.router().wanted(*site) & want_weights) == 0) return;
  try {
    if (is_on_gpu(parameter) && is_in_capture(parameter)) return;
    engine.taker().give_weights(*site, view_of(made_plain(parameter)));
  } catch (const std::exception&) {
    // The gradient is then stored whole.
  }
}

void announce(Engine& engine, Site* site, const at::Tensor& tensor) noexcept {
  if (site == nullptr || !engine.router().is_discovery_step()) return;
  const std::optional<DType> dtype = dtype_from(tensor.scalar_type());
  try {
    engine.router().announce(*site, dtype ? to_string(*dtype) : c10::toString(tensor.scalar_type()),
                             tensor.is_nested() ? at::IntArrayRef{} : tensor.sizes());
  } catch (const std::exception& error) {
    warn_of_failure(engine, error);
  }
}

void warn_of_failure(Engine& engine, const std::exception& error) noexcept {
  const std::string_view cause = first_line(error);
  engine.warn_once(cause, "A tensor could not be hooked and is left out: " + std::string(cause));
}

}  // namespace tensortap::detail

namespace tensortap {

Outcome log(Recorder& recorder, std::string_view name, const at::Tensor& value,
            std::optional<std::int64_t> step) noexcept {
  if (!value.defined()) return Outcome::invalid_tensor;
  try {
    if (detail::is_on_gpu(value)) {
      detail::DeviceTensor on_device =
          detail::on_gpu(value, detail::dtype_from(value.scalar_type()));
      const auto started =
          detail::engine_of(recorder)->taker().log_on_device(name, on_device, step);
      if (started) return *started;
    }
    return recorder.log(name, detail::view_of(detail::made_plain(value)), step);
  } catch (const std::exception&) {
    return Outcome::invalid_tensor;
  }
}

}  // namespace tensortap
