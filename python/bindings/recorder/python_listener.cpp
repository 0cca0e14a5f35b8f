#include "python_listener.h"

#include <stdexcept>
#include <string>

#include "pytorch.h"
#include "shield.h"
#include "site.h"

namespace tensortap::bindings {
namespace {

/// An exception leaves as a C++ one, for which the Recorder disables the listener.
template <typename... Arguments>
void call_hook(nb::handle target, const char* hook, const Arguments&... arguments) {
  if (target.is_none()) return;
  try {
    call_uncompiled(nb::getattr(target, hook), arguments...);
  } catch (const nb::python_error&) {
    const std::string failure = describe_failure();
    if (!failure.empty()) throw std::runtime_error(failure);
  }
}

}  // namespace

void PythonListener::on_step_begin(std::int64_t step) {
  const nb::gil_scoped_acquire gil;
  call_hook(target, "on_step_begin", step);
}

void PythonListener::on_tensor(std::string_view name, const TensorView& /*tensor*/) {
  const nb::gil_scoped_acquire gil;
  if (const nb::handle tensor = offered_tensor()) {
    call_hook(target, "on_tensor", nb::str(name.data(), name.size()), tensor);
  }
}

void PythonListener::on_update(std::int64_t step) {
  const nb::gil_scoped_acquire gil;
  call_hook(target, "on_update", step);
}

void PythonListener::on_step_end(std::int64_t step) {
  const nb::gil_scoped_acquire gil;
  call_hook(target, "on_step_end", step);
}

}  // namespace tensortap::bindings
