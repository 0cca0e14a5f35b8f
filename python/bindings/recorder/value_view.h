#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "tensortap/tensor_view.h"

namespace tensortap::bindings {

/// Points `view` at `object` if that is a plain, dense tensor whose host memory holds its values.
bool view_plain_tensor(nanobind::handle object, TensorView& view);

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
