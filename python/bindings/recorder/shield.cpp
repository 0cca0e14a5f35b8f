#include "shield.h"

#include <exception>

namespace tensortap::bindings {
namespace {

namespace nb = nanobind;

int raise_now(void* pending) {
  const nb::object exception = nb::steal(static_cast<PyObject*>(pending));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  return -1;
}

std::string text_of(nb::handle exception) {
  const nb::object text = nb::steal(PyObject_Str(exception.ptr()));
  const char* utf8 = text ? PyUnicode_AsUTF8AndSize(text.ptr(), nullptr) : nullptr;
  if (utf8 == nullptr) PyErr_Clear();
  const std::string whole = utf8 != nullptr ? utf8 : "";
  return whole.substr(0, whole.find('\n'));
}

}  // namespace

std::string describe_failure() {
  try {
    throw;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) {
      Py_AddPendingCall(raise_now, error.value().inc_ref().ptr());
      return {};
    }
    return std::string(nb::type_name(error.type()).c_str()) + ": " + text_of(error.value());
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an unknown exception";
  }
}

void report_failure(detail::Engine& engine) noexcept {
  try {
    const std::string failure = describe_failure();
    if (failure.empty()) return;
    // The text can differ at every step, so only its start tells failures apart.
    engine.warn_once(
        "hook failed: " + failure.substr(0, failure.find(':')),
        "A capture hook failed, so some tensors are missing; training goes on. " + failure);
  } catch (...) {
    engine.warn_once("hook failed", "A capture hook ran out of memory; training goes on.");
  }
}

}  // namespace tensortap::bindings
