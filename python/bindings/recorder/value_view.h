#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "tensortap/capture/device.h"
#include "tensortap/tensor_view.h"

namespace tensortap::bindings {

enum class Found : std::uint8_t { nowhere, on_host, on_gpu };

/// Describes `object` if that is a plain, dense tensor whose memory holds its values. On the host,
/// only the view is filled in.
Found find_plain_tensor(nanobind::handle object, detail::DeviceTensor& tensor);

/// The view of a plain tensor, or of the tuple (address, dtype, shape, strides) by which Python
/// describes any other memory. Valid while the object is.
class ValueView {
 public:
  explicit ValueView(nanobind::handle object);
  ValueView(const ValueView&) = delete;
  ValueView& operator=(const ValueView&) = delete;
  ~ValueView() = default;

  explicit operator bool() const noexcept { return valid_; }
  const TensorView& operator*() const noexcept { return view_; }

 private:
  TensorView view_;
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  bool valid_ = false;
};

}  // namespace tensortap::bindings
